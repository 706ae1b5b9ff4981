"""An audit as JSON, CSV and HTML. Only `page` and `plots` load templating and plotting."""
