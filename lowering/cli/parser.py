"""The commands' options."""

import argparse
import importlib.metadata
import re
from collections.abc import Sequence
from pathlib import Path

from lowering.pipeline.stage_names import EXPORT_STAGES, STAGES

_MODELS = "model.pt2, file.py:factory, a saved program, or StableHLO (.mlir, .mlirbc or -)"
_TAKEN_BY = "keep the composites that this target takes, such as litert or tenstorrent"
_LITERT = ("litert", "litert-builtin")
_FACTORY = "factory() returns (model, args) or (model, args, dynamic_shapes)."


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="lowering", description="Compiles PyTorch models to StableHLO and to native code."
    )
    parser.add_argument("--version", action="version", version=_version())
    parser.set_defaults(target="cpu", triple=None, chip=None, features=None, threads=None, to=None)
    parser.set_defaults(schedules=None, locations=True, replay=None)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, models: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, epilog=_FACTORY)
        command.add_argument("model", help=models)
        _add_common_options(command)
        return command

    export = add_command("export", "print a model as StableHLO, or save it as a program", _MODELS)
    export.add_argument("--to", choices=EXPORT_STAGES, help="give the text of this stage")
    export.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="a folder for the program; with --to or a name in .mlir, a file for the text; with "
        "--target litert and a name in .tflite, a model for LiteRT",
    )
    export.add_argument(
        "--portable",
        metavar="VERSION",
        help="fill the folder with a portable artifact for this StableHLO version, such as "
        "1.15.0, its weights and its signature",
    )
    export.add_argument(
        "--embed-weights", action="store_true", help="put the weights inside that artifact"
    )
    export.add_argument(
        "--shape",
        action="append",
        type=_named_shape,
        metavar="NAME=SIZES",
        help="fix a dynamic input's shape, as in image=1x3x32x32; give one for each",
    )

    export.add_argument("--target", default="cpu", help=_TAKEN_BY)
    _add_locations_option(export)

    compile = add_command("compile", "compile a model and list its kernels, or save it", _MODELS)
    compile.add_argument(
        "--to", choices=(*STAGES, "library"), default="library", help="stop after this stage"
    )
    compile.add_argument(
        "-o", "--output", metavar="PATH", help="a folder for the artifact, or a file for the text"
    )
    compile.add_argument(
        "--save-schedules", metavar="FILE", help="write every kernel's schedule, to edit"
    )
    _add_locations_option(compile)
    _add_machine_options(compile)

    run = add_command("run", "run a model and describe its outputs", f"an artifact, {_MODELS}")
    run.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE",
        help="a safetensors file with a tensor for each input (default: the example's)",
    )
    run.add_argument("-o", "--output", metavar="FILE", help="save the outputs as safetensors")
    run.add_argument("--profile", action="store_true", help="also time each kernel")
    run.add_argument("--trace", type=Path, metavar="FILE", help="write those times for Perfetto")
    _add_machine_options(run)

    explain = add_command("explain", "say what became of each op, and its kernel", _MODELS)
    explain.add_argument(
        "--format",
        choices=("table", "json", "html"),
        help="default: what the output's name ends in, or else table",
    )
    explain.add_argument("--target", default="cpu", help=_TAKEN_BY)
    explain.add_argument("-o", "--output", metavar="FILE", help="default: standard output")

    summary = "compare a model with eager PyTorch, or a program with its StableHLO"
    _add_verify_options(add_command("verify", summary, f"a lit test, {_MODELS}"))
    _add_extract_options(add_command("extract", "cut a smaller program out of a model", _MODELS))

    _add_tune_options(add_command("tune", "search for faster schedules", _MODELS))

    summary = "generate text with a Hugging Face model"
    _add_generate_options(commands.add_parser("generate", help=summary, description=summary))

    summary = "compare a target's kernels with the bodies of the composites that it claims"
    _add_check_options(commands.add_parser("check-backend", help=summary, description=summary))

    cache = commands.add_parser("cache", help="show or clear the cache of compiled kernels")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    cache.set_defaults(output=None, quiet=False)

    summary = "print the folder with the C headers, and the runtime's library and sources"
    commands.add_parser("runtime-folder", help=summary).set_defaults(output=None, quiet=False)

    arguments = parser.parse_args(argv)
    if arguments.command == "export":
        _check_export(export, arguments)
    if arguments.command == "compile" and arguments.save_schedules and arguments.to != "library":
        parser.error("--save-schedules needs the whole compile: leave out --to")
    if not arguments.locations and not _gives_stablehlo_text(arguments):
        parser.error("--no-locations applies only to StableHLO's text")
    if arguments.replay and (arguments.samples or arguments.only):
        parser.error("--replay tries one case: give no samples and no --only")
    if arguments.triple is None and (arguments.chip or arguments.features):
        parser.error("--chip and --features need --triple")
    if arguments.output == "-" and (arguments.command, arguments.to) == ("compile", "library"):
        parser.error("an artifact is a folder; only a stage's text can go to standard output")
    return arguments


def is_for_text(output: str | None) -> bool:
    """Whether `-o` asks for StableHLO's text, and not for a folder."""
    return output in (None, "-") or str(output).lower().endswith(".mlir")


def is_for_litert(output: str | None) -> bool:
    return str(output).lower().endswith(".tflite")


def _gives_stablehlo_text(arguments: argparse.Namespace) -> bool:
    if arguments.to is not None:
        return bool(arguments.to == "stablehlo")
    return is_for_text(arguments.output)


def _add_locations_option(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--no-locations",
        dest="locations",
        action="store_false",
        help="leave out of StableHLO's text where each op came from",
    )


def _add_check_options(check: argparse.ArgumentParser) -> None:
    add = check.add_argument
    add("target", help="its entry point's name, or file.py:name")
    add("samples", nargs="*", help="models whose composites are tried too")
    add("--tolerance", type=float, metavar="T", help="as for verify")
    add(
        "--only",
        action="append",
        default=[],
        metavar="TEXT",
        help="try just the cases whose title holds this; may be repeated",
    )
    add("--save", type=Path, metavar="FOLDER", help="write each failing case as a lit test")
    add("--replay", type=Path, metavar="FILE.mlir", help="try just the case in such a test")
    _add_common_options(check, dumps=False)
    check.set_defaults(output=None)


def _add_generate_options(generate: argparse.ArgumentParser) -> None:
    add = generate.add_argument
    add("model", help="its name on the hub, its folder, or a saved generator")
    add("--prompt", metavar="TEXT", required=True, help="or - for standard input")
    add("--raw", action="store_true", help="continue the text, without the model's chat template")
    add("--max-new-tokens", type=_positive, default=256, metavar="N", help="default: 256")
    add("--temperature", type=float, metavar="T", help="0 is greedy (default: the model's own)")
    add("--seed", type=int, metavar="N", help="for sampling")
    add("--max-length", type=_positive, metavar="N", help="of the whole text (default: 2048)")
    add("--dtype", choices=("float32", "bfloat16", "float16"), help="default: the model's own")
    add("--threads", type=int, help="default: the CPUs this process may use")
    add("-o", "--output", metavar="PATH", help="save the generator and its tokenizer here")
    add("-q", "--quiet", action="store_true", help="show no progress")


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _add_verify_options(verify: argparse.ArgumentParser) -> None:
    verify.set_defaults(output=None)
    verify.add_argument(
        "--inputs",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="also try this safetensors file with a tensor for each input; may be repeated",
    )
    verify.add_argument(
        "--tolerance", type=float, metavar="T", help="relative (default: 1e-4 for float32)"
    )
    verify.add_argument(
        "--interpreter-seconds",
        type=float,
        metavar="S",
        help="leave the StableHLO stage unchecked if it takes longer (default: 30)",
    )
    _add_machine_options(verify)


def _add_extract_options(extract: argparse.ArgumentParser) -> None:
    choice = extract.add_argument_group("which subprogram (by values, module, composite or kernel)")
    for option, verb in (("--inputs", "enter"), ("--outputs", "leave")):
        choice.add_argument(
            option,
            action="extend",
            type=lambda text: [name.strip() for name in text.split(",")],
            metavar="NAMES",
            help=f"the values that {verb} it, with commas, as `lowering explain` names them",
        )
    choice.add_argument("--module", metavar="PATH", help="such as layers.0")
    choice.add_argument("--composite", metavar="NAME", help="such as aten.softmax.int")
    choice.add_argument("--kernel", metavar="NAME", help="a kernel's name or its structure")
    choice.add_argument("--occurrence", type=int, metavar="N", help="which of several, from 0")
    extract.add_argument("--target", default="cpu", help="the back end to cut it for")
    _add_locations_option(extract)
    extract.add_argument(
        "--record", action="store_true", help="run the example, and keep what enters the subprogram"
    )
    extract.add_argument(
        "--record-from",
        type=Path,
        metavar="FILE",
        help="likewise, from a safetensors file with a tensor for each of the model's inputs",
    )
    extract.add_argument(
        "--test", metavar="FILE.mlir", help="write the subprogram as a lit test; implies --record"
    )
    extract.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="a folder for the program; with a name in .mlir, a file for the text",
    )


def _add_tune_options(tune: argparse.ArgumentParser) -> None:
    tune.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="for the schedules; a search resumes from it",
    )
    tune.add_argument("--seconds", type=float, default=60, help="the time budget (default: 60)")
    tune.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE",
        help="a safetensors file with a tensor for each input (default: the example's)",
    )
    _add_code_options(tune)


def _check_export(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    if arguments.portable is None:
        if arguments.embed_weights:
            parser.error("--embed-weights needs --portable")
    elif arguments.to or is_for_text(arguments.output):
        parser.error("--portable writes a folder, not text: give -o FOLDER and no --to")
    is_plain = arguments.portable is None and arguments.to is None
    if is_for_litert(arguments.output) and not (is_plain and arguments.target in _LITERT):
        parser.error("a .tflite file needs --target litert, and no --to or --portable")
    if arguments.shape and arguments.to == "torch":
        parser.error("--shape applies after the torch stage")


def _folder(text: str) -> Path:
    if text == "-":
        raise argparse.ArgumentTypeError("expected a folder; for standard output, use --to STAGE")
    return Path(text)


def _named_shape(text: str) -> tuple[str, list[int]]:
    found = re.fullmatch(r"(.+)=([0-9]+(?:x[0-9]+)*)", text)
    if not found:
        raise argparse.ArgumentTypeError(f"expected a form such as image=1x3x32x32, got {text!r}")
    return found[1], [int(size) for size in found[2].split("x")]


def _add_common_options(command: argparse.ArgumentParser, dumps: bool = True) -> None:
    command.add_argument(
        "--preserve",
        action="append",
        metavar="LIST",
        help="what to keep as composites, in place of the defaults: comma-separated op names, "
        "module paths, file.py:Class, package.module:Class, 'default' or 'none'",
    )
    if dumps:
        command.add_argument(
            "--dump", type=_folder, metavar="DIR", help="write each stage's text here"
        )
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def _add_machine_options(command: argparse.ArgumentParser) -> None:
    machine = command.add_mutually_exclusive_group()
    machine.add_argument(
        "--target",
        default="cpu",
        help="cpu (this machine, the default), a family of CPUs such as x86-64-v3, cuda, cuda-sim, "
        "iree, xla, litert, a plug-in or file.py:name",
    )
    machine.add_argument(
        "--triple",
        help="build for another machine, such as aarch64-linux-gnu or nvptx64-nvidia-cuda",
    )
    command.add_argument("--chip", help="LLVM's name for its chip, such as znver3 or sm_90")
    command.add_argument("--features", help="its features, such as +avx2,+fma, or +tf32 for a GPU")
    _add_code_options(command)


def _add_code_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--threads", type=int, help="default: the CPUs this process may use")
    command.add_argument("--schedules", metavar="FILE", help="use these in place of the defaults")


def _version() -> str:
    try:
        return f"lowering {importlib.metadata.version('torch-lowering')}"
    except importlib.metadata.PackageNotFoundError:
        return "lowering (not installed)"
