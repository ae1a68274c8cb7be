//! A virtio-accel backend for the AMD XDNA2 NPU.
