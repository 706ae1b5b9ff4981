"""Label assignment for object detectors: published rules behind one call, with no objects x priors matrix."""

from detassign import losses, recipes
from detassign.anchors.autoanchor import AnchorFit, AutoAnchorResult, anchor_fit, auto_anchor, evolve_anchors
from detassign.anchors.kmeans import kmeans_anchors
from detassign.anchors.meta_anchor import MetaAnchor
from detassign.anchors.sizes import object_sizes
from detassign.audit.auditing import audit
from detassign.audit.methods import Head, Method
from detassign.audit.report import Audit
from detassign.audit.results import Cause
from detassign.backends import backend, backend_for
from detassign.datasets.dataset import Dataset
from detassign.datasets.findings import DatasetError, Finding
from detassign.datasets.reading import read_dataset
from detassign.losses.criterion import Criterion
from detassign.losses.outputs import HeadOutputs, Losses
from detassign.losses.presets import criterion
from detassign.proposals import proposal_priors, selective_search
from detassign.rules.atss import ATSS
from detassign.rules.autoassign import AutoAssign, WeightedBags
from detassign.rules.base import Rule
from detassign.rules.best_shape import BestShape
from detassign.rules.centernet import CenterNet, HeatmapAssignment
from detassign.rules.ensure_positives import EnsurePositives
from detassign.rules.fcos import FCOS
from detassign.rules.freeanchor import AnchorBags, FreeAnchor
from detassign.rules.fsaf import FSAF, LevelAssignment
from detassign.rules.guided_anchoring import GuidanceAssignment, GuidedAnchoring
from detassign.rules.hungarian import Hungarian
from detassign.rules.max_iou import MaxIoU
from detassign.rules.nwd import NWD
from detassign.rules.ota import OTA, TransportAssignment
from detassign.rules.paa import PAA, MixtureAssignment
from detassign.rules.presets import default_grid, get, list_methods
from detassign.rules.ranking import RFLA, RankedNWD
from detassign.rules.shape_ratio import ShapeRatio
from detassign.rules.simota import SimOTA
from detassign.rules.soft_label import DynamicSoftLabel
from detassign.rules.task_aligned import TaskAligned
from detassign.rules.tood import TOOD
from detassign.rules.uniform_matching import UniformMatching
from detassign.rules.yolov1 import YOLOv1
from detassign.rules.yolov7 import YOLOv7
from detassign.sampling.mining import mine_hard_negatives, ohem_joint, ohem_split
from detassign.sampling.result import SampledAssignment
from detassign.sampling.uniform import Sampled, sample_randomly
from detassign.steps.authoring import FormulaError
from detassign.steps.faults import LabelError, check
from detassign.structures.assignment import BACKGROUND, IGNORED, Assignment, Rescue
from detassign.structures.entries import ClassEntries
from detassign.structures.grid import Grid
from detassign.structures.objects import Objects
from detassign.structures.predictions import Predictions
from detassign.structures.priors import Priors
from detassign.structures.shared_priors import PairAssignment

__version__ = "0.1.0"

__all__ = [
    "ATSS",
    "BACKGROUND",
    "FCOS",
    "FSAF",
    "IGNORED",
    "NWD",
    "OTA",
    "PAA",
    "RFLA",
    "TOOD",
    "AnchorBags",
    "AnchorFit",
    "Assignment",
    "Audit",
    "AutoAnchorResult",
    "AutoAssign",
    "BestShape",
    "Cause",
    "CenterNet",
    "ClassEntries",
    "Criterion",
    "Dataset",
    "DatasetError",
    "DynamicSoftLabel",
    "EnsurePositives",
    "Finding",
    "FormulaError",
    "FreeAnchor",
    "Grid",
    "GuidanceAssignment",
    "GuidedAnchoring",
    "Head",
    "HeadOutputs",
    "HeatmapAssignment",
    "Hungarian",
    "LabelError",
    "LevelAssignment",
    "Losses",
    "MaxIoU",
    "MetaAnchor",
    "Method",
    "MixtureAssignment",
    "Objects",
    "PairAssignment",
    "Predictions",
    "Priors",
    "RankedNWD",
    "Rescue",
    "Rule",
    "Sampled",
    "SampledAssignment",
    "ShapeRatio",
    "SimOTA",
    "TaskAligned",
    "TransportAssignment",
    "UniformMatching",
    "WeightedBags",
    "YOLOv1",
    "YOLOv7",
    "anchor_fit",
    "audit",
    "auto_anchor",
    "backend",
    "backend_for",
    "check",
    "criterion",
    "default_grid",
    "evolve_anchors",
    "get",
    "kmeans_anchors",
    "list_methods",
    "losses",
    "mine_hard_negatives",
    "object_sizes",
    "ohem_joint",
    "ohem_split",
    "proposal_priors",
    "read_dataset",
    "recipes",
    "sample_randomly",
    "selective_search",
]
