"""The CPU back end, compiled by Numba for the processor that it runs on."""
