"""`implantc loop`: a build in a closed loop with simulated neurons."""

from implantc.cli.exit_status import conclude
from implantc.cli.options import BuildFolder, ReportFolder, with_options
from implantc.options.loop import LoopOptions
from implantc.support.files import check_output_folder


@with_options
def loop(folder: BuildFolder, options: LoopOptions, report_folder: ReportFolder = None) -> None:
    """Let a build's machine code steer a cursor, driven by simulated neurons."""
    from implantc.builds import load_build
    from implantc.learning.loop import close_loop

    build = load_build(folder)
    if report_folder:
        check_output_folder(report_folder, "report")
    report = close_loop(build, **options.keywords())
    if report_folder:
        report.save(report_folder)
    report.print()
    conclude(report)
