"""The controlled experiment of `detassign compare`: one detector and one schedule under several rules."""
