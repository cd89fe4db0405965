"""The files that go into and come out of a model: tensors, images, labels and archives."""
