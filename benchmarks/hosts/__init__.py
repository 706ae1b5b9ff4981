"""The frameworks whose losses and training steps are measured. Each is imported only when its model is built."""
