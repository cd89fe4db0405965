"""Finds objects in photos with a compiled YOLO model."""
