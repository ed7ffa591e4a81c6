"""Deciding what a window shows. Pure: values in, values out, with no I/O and no clock."""
