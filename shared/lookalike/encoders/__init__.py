"""Image and text encoders: pretrained transformers that run in int8 on ONNX Runtime."""
