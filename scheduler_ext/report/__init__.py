"""The HTML report.

`findings` measures, with `waste` and `time_use`. `page` writes, with `answers` and `charts`.
"""
