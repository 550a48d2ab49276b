"""Magics, rendering, the picker and the comm that serves the JupyterLab extension."""
