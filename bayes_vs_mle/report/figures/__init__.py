"""Figures: each is a `Chart` of panels, which a page lays out singly and Python gets as one."""
