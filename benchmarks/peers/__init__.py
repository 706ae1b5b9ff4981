"""One adapter a peer. Each imports its peer only when it is built, so a run needs only the peers that it names."""

import warnings

# Both SimOTAs use a deprecated spelling of autocast.
warnings.filterwarnings("ignore", message=".*torch.cuda.amp.autocast", category=FutureWarning)
# FreeAnchor builds sparse tensors.
warnings.filterwarnings("ignore", message="Sparse invariant checks")
