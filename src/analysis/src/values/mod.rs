//! What the scans of a process say about its buffers.
