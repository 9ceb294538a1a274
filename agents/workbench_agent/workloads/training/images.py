"""milabench's "FakeImageNet": JPEG files of noise, made once and kept in the user's cache."""

import os
import random
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import platformdirs
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision.transforms.functional import to_tensor

from workbench_agent.worker.context import Failure, WorkerContext

CLASSES = 1000
SIDE = 384


class NoiseImages(Dataset[tuple[torch.Tensor, int]]):
    def __init__(
        self, job: WorkerContext, count: int, transform: Callable[[Image.Image], torch.Tensor] = to_tensor
    ) -> None:
        self._folder = platformdirs.user_cache_path("workbench") / f"noise-{SIDE}"
        self._labels = random.Random(0).choices(range(CLASSES), k=count)
        self.transform = transform  # timm's loader puts its own here
        try:
            self._generate(job)
        except OSError as error:
            raise Failure(
                f"Images cannot be written to {self._folder} ({error.strerror or error}); "
                "make room there, or point XDG_CACHE_HOME at another folder."
            ) from None

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        try:
            with Image.open(self._path(index)) as image:
                pixels = image.convert("RGB")
        except OSError:
            raise Failure(f"The cached image {self._path(index)} is damaged; delete it and run again.") from None
        return self.transform(pixels), self._labels[index]

    def _generate(self, job: WorkerContext) -> None:
        missing = [index for index in range(len(self)) if not self._exists(index)]
        if not missing:
            return
        job.phase(f"generating {len(missing):,} images, once")
        self._folder.mkdir(parents=True, exist_ok=True)
        # An image depends only on its number and appears by a rename, so workers need no lock. Each takes its own
        # order and passes over what the others have made.
        random.SystemRandom().shuffle(missing)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            list(pool.map(self._write, missing))

    def _write(self, index: int) -> None:
        if self._exists(index):
            return
        noise = np.random.default_rng(index).bytes(SIDE * SIDE * 3)
        draft = self._folder / f"{uuid.uuid4().hex}.part"
        try:
            Image.frombytes("RGB", (SIDE, SIDE), noise).save(draft, "JPEG")
            draft.replace(self._path(index))
        finally:
            draft.unlink(missing_ok=True)

    def _exists(self, index: int) -> bool:
        # A power cut can leave a renamed file empty.
        return self._path(index).is_file() and self._path(index).stat().st_size > 0

    def _path(self, index: int) -> Path:
        return self._folder / f"{index:05}.jpg"
