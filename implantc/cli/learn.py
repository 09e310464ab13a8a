"""The command for decoders that learn on the device."""

from pathlib import Path
from typing import Annotated

from implantc import api
from implantc.api.options import LearnOptions
from implantc.cli.exit_status import deliver
from implantc.cli.options import OutputFolder, argument, with_options
from implantc.cli.reader import Reader
from implantc.support.errors import InputError
from implantc.support.files import check_output_folder


@with_options
def learn(
    recordings: Annotated[
        list[Path], argument("RECORDING...", "Each is learned afresh. The build is the last one's.")
    ],
    output: OutputFolder,
    options: LearnOptions,
    read: Reader,
) -> None:
    """Build a decoder that learns on the device from right-or-wrong feedback."""
    from implantc.builds import load_build

    check_output_folder(output)
    on = Path(str(options.on)) if options.on else None
    if on and on.resolve() == output.resolve():
        raise InputError(f"{output} is the build to learn on. Choose another folder.")
    base = on and load_build(on)
    known = base.interface.reading_defaults if base else {}
    defaults = {key: value for key, value in known.items() if key.startswith("default_")}
    data = [read(path, **defaults) for path in recordings]
    replay = options.replay and read(options.replay, **defaults)
    deliver(api.learn(data, **options.keywords(on=base, replay=replay)), output)
