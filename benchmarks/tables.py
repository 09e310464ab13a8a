"""Markdown tables, printed a row at a time."""


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_head(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))
