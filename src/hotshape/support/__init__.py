"""Writing a file whole, holding a folder, keeping users' text inert, digests, and the C compiler."""
