"""The HTML report: `findings` measures, with `waste` and `gains`; `page` writes, with `charts`."""
