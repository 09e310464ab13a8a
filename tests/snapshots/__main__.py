"""`python -m tests.snapshots` writes the snapshots afresh. Read their diff before you commit it."""

from tests.snapshots.texts import PAGE, TARGETS, architecture_page, model_snapshots

texts = {PAGE: architecture_page()}
for layers in TARGETS:
    texts |= model_snapshots(layers)
for path, text in texts.items():
    path.write_text(text, encoding="utf-8", newline="\n")
