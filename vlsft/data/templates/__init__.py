"""Dataset templates: YAML that says where a dataset keeps its screenshots, goals and actions."""

from vlsft.data.templates.picking import NoTemplateFits, load_template, pick_template, records_folder, shipped_templates
from vlsft.data.templates.reading import read_episodes
from vlsft.data.templates.schema import Template
from vlsft.data.templates.splits import with_default_split

__all__ = [
    "NoTemplateFits",
    "Template",
    "load_template",
    "pick_template",
    "read_episodes",
    "records_folder",
    "shipped_templates",
    "with_default_split",
]
