"""`owr eval teaching`: how well objects are found, and named from a few views."""
