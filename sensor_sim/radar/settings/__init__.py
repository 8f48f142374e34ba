"""On the host: `tables` turns a scan configuration into what the kernels take, with the patterns of `antenna`."""
