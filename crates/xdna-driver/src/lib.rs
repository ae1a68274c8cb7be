//! The amdxdna ioctls, over the real node or the simulated one.
