"""Devices, threads, processes and progress bars."""
