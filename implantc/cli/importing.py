"""The options for importing a model."""

from typing import Any

from implantc.cli.groups import option_group


@option_group("import_options")
def takes_import_options() -> dict[str, Any]:
    return {}
