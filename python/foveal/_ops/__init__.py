"""One module for each operator: its function, its module, its vmap, fake and ONNX rules, and a sample call."""
