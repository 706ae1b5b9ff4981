site_name: detassign
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.indexes, content.code.copy]

markdown_extensions:
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            docstring_options: {warnings: false}

nav:
  - index.md
  - Your framework:
      - hosts/ultralytics.md
      - hosts/torchvision.md
      - hosts/mmdetection.md
      - hosts/yolox.md
  - Your detector:
      - usage.md
      - losses.md
      - sampling.md
      - anchors.md
      - your-own-rule.md
  - Your data:
      - small-objects.md
      - audit.md
      - datasets.md
      - ensure-positives.md
      - compare.md
  - Methods:
      - methods/README.md
      - methods/atss.md
      - methods/autoassign.md
      - methods/centernet.md
      - methods/fast-rcnn.md
      - methods/faster-rcnn.md
      - methods/fcos.md
      - methods/freeanchor.md
      - methods/fsaf.md
      - methods/guided-anchoring.md
      - methods/hungarian.md
      - methods/max-iou.md
      - methods/nwd.md
      - methods/ota.md
      - methods/paa.md
      - methods/retinanet.md
      - methods/rfla.md
      - methods/rtmdet.md
      - methods/simota.md
      - methods/ssd.md
      - methods/task-aligned.md
      - methods/tood.md
      - methods/yolof.md
      - methods/yolov1.md
      - methods/yolov2-v4.md
      - methods/yolov5.md
      - methods/yolov6.md
      - methods/yolov7.md
  - api.md
  - architecture.md
  - benchmarks.md
