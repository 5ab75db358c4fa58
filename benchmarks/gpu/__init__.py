"""Times the GPU path beside transformers and the hardware's floor. Run `make bench-gpu`."""
