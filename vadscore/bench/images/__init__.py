"""Measuring image detectors, ours and others', on tasks in the VID-AD or MVTec LOCO layout."""
