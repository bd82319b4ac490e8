"""The HTML report.

`findings` measures, with `waste` and `time_use`. `page` writes, with `answers` for its first
screen, and with `charts`, which `drawing` turns into SVG.
"""

import logging

# From cron, matplotlib's notes on making a font cache as it loads would be mailed to the admin.
logging.getLogger("matplotlib").setLevel(logging.ERROR)
