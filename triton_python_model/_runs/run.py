"""What `run` and `predict` share: images and clips in, a line for each image or frame out."""

import argparse
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from itertools import groupby
from typing import BinaryIO

from triton_python_model._runs import JPEG, is_clip, suffix_of
from triton_python_model._runs.dumps import Dumps
from triton_python_model._runs.listing import describe_others, find_images
from triton_python_model._runs.models import OpenModel
from triton_python_model._runs.outcomes import (
    Outcome,
    Predict,
    name_of,
    predict_pages,
    until_the_model_fails,
)
from triton_python_model._runs.pages import has_pages, read_pages
from triton_python_model._runs.pictures import picture_paths
from triton_python_model._runs.result_file import Done, open_results, write_line
from triton_python_model._runs.terminal import report, reserved_stdout, with_progress
from triton_python_model._text import printable_error
from triton_python_model.errors import InferenceError, InvalidInputError
from triton_python_model.formats.base import TRUNCATED


def run_images(
    arguments: argparse.Namespace,
    opening: AbstractContextManager[OpenModel],
    in_flight: int = 1,
    failures_in_a_row: int | None = None,
    dumps: Dumps | None = None,
) -> int:
    _check_destinations(arguments)
    own_folders = [arguments.draw, dumps.folder if dumps else None]
    images, others = find_images(arguments.images, own_folders, videos=arguments.videos)
    if others:
        report(f"note: {describe_others(others)}")
    # This also tells of a missing PyAV before a model is loaded or a file is made.
    every = arguments.every
    lengths = {source: _frames_to_expect(source, every) for source in filter(is_clip, images)}
    if every > 1 and not lengths:
        report("warning: --every skips only the frames of videos, and there is none")
    pictures = picture_paths(images, arguments.draw) if arguments.draw else {}
    done = Done()
    with ExitStack() as stack:
        output = stack.enter_context(reserved_stdout())
        model = stack.enter_context(opening)
        if arguments.output:
            output, done = open_results(arguments.output, model.provenance, resume=arguments.resume)
            stack.enter_context(output)
        sources = [source for source in images if not _is_done(source, done)]
        if skipped := len(images) - len(sources):
            report(f"note: {arguments.output} has {skipped} of the images, which are skipped")
        every_outcome = outcomes_of(model.predict, sources, every, in_flight, done, pictures)
        outcomes: Iterable[Outcome] = stack.enter_context(closing(every_outcome))
        outcomes = _of_one_task(dumps.saving(outcomes, images) if dumps else outcomes, done.tasks)
        if failures_in_a_row:
            outcomes = until_the_model_fails(outcomes, failures_in_a_row)
        total, unit = _left_to_do(sources, lengths, done), "frame" if lengths else "image"
        try:
            tried, failed = _write(with_progress(outcomes, total, unit), output)
        except (InferenceError, KeyboardInterrupt) as stop:
            if arguments.output:
                report(f"stopped early; --resume goes on from {arguments.output}")
            elif isinstance(stop, InferenceError):
                report("stopped early; with --output FILE, --resume can go on from there")
            raise
    tried["videos"] = len(lengths)
    for kind, count in failed.items():
        if tried[kind] > 1:
            report(f"{count} of {tried[kind]} {kind} failed")
    return int(bool(failed))


def _check_destinations(arguments: argparse.Namespace) -> None:
    if arguments.resume and not arguments.output:
        raise InvalidInputError("--resume needs --output FILE")
    if arguments.output and arguments.output.is_dir():
        raise InvalidInputError(f"--output takes a file, but {arguments.output} is a folder")
    if arguments.draw and arguments.draw.is_file():
        raise InvalidInputError(f"--draw takes a folder, but {arguments.draw} is a file")


def _is_done(source: str, done: Done) -> bool:
    """Earlier releases gave a file of several pages one line, which is its first page's."""
    if is_clip(source) or not done.has_image(source):
        return False
    return suffix_of(source) in JPEG or not has_pages(source)


def outcomes_of(
    predict: Predict,
    sources: Iterable[str],
    every: int,
    in_flight: int,
    done: Done | None = None,
    pictures: Mapping[str, str] | None = None,
) -> Generator[Outcome, None, None]:
    done, pictures = done or Done(), pictures or {}
    for are_clips, group in groupby(sources, is_clip):
        if not are_clips:
            pages = (page for file in group for page in read_pages(file, done.pages_of(file)))
            yield from predict_pages(predict, pages, in_flight, pictures)
            continue
        from triton_python_model._runs.clips import predict_clip

        for clip in group:
            earlier, video = done.frames_of(clip), pictures.get(clip)
            yield from predict_clip(
                predict, clip, earlier=earlier, every=every, in_flight=in_flight, video=video
            )


def _of_one_task(outcomes: Iterable[Outcome], earlier: set[str]) -> Iterator[Outcome]:
    """Refuse to add another task's results to a file, even if its provenance is unknown."""
    for outcome in outcomes:
        if earlier and outcome.document and (task := outcome.document["task"]) not in earlier:
            raise InvalidInputError(
                f"--output has lines of {', '.join(sorted(earlier))}, and this model gives {task}. "
                "Choose another file."
            )
        yield outcome


def _write(outcomes: Iterable[Outcome], output: BinaryIO) -> tuple[Counter[str], Counter[str]]:
    """Write a line or an error for each outcome. Returns the counts tried and failed, by kind."""
    tried, failed = Counter[str](), Counter[str]()
    for outcome in outcomes:
        name, whole = name_of(outcome.line), "videos" if is_clip(outcome.source) else "images"
        tried[kind := whole if outcome.frame is None else "frames"] += 1
        if outcome.document is None:
            failed[kind] += 1
            report(f"error: {name}: {printable_error(outcome.error)}")
            continue
        write_line(output, outcome.line)
        entries = outcome.document["task_outputs"]
        if any(body.get(TRUNCATED) for entry in entries for body in entry.values()):
            report(
                f"warning: {name}: more objects were found than max_detections allows, so only "
                "the best are given. Raise it with -p max_detections=N."
            )
    return tried, failed


def _frames_to_expect(clip: str, every: int) -> int | None:
    from triton_python_model.video.container import estimated_frame_count

    count = estimated_frame_count(clip)
    return count and len(range(0, count, every))


def _left_to_do(
    sources: Sequence[str], lengths: Mapping[str, int | None], done: Done
) -> int | None:
    """About how many images and frames, unless a clip does not tell its length."""
    total = 0
    for source in sources:
        if (length := lengths.get(source, 1)) is None:
            return None
        total += max(0, length - len(done.frames_of(source)))
    return total
