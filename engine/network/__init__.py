"""The learned part: features, the functional map, the hyper-network and their losses."""
