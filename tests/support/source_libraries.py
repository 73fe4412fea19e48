"""A directory and an S3 prefix that tests change, and a reference model of the collection that follows them."""

import random
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import count

from obstore.store import S3Store

from tests.support.images import create_image


class DirectoryLibrary:
    """Files under the new directory `root`."""

    def __init__(self, root):
        self.root, self.options = root, {"path": str(root)}
        root.mkdir(parents=True)

    def _prepare_path(self, name):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_files(self, files):
        for name, data in files.items():
            self._prepare_path(name).write_bytes(data)

    def rename_file(self, old_name, new_name):
        (self.root / old_name).rename(self._prepare_path(new_name))

    def delete_file(self, name):
        (self.root / name).unlink()


class BucketLibrary:
    """Objects under `url`, on the server that the AWS_* variables name."""

    def __init__(self, url):
        self.options, self._store = {"url": url}, S3Store.from_url(url)

    def write_files(self, files):
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(self._store.put, files, files.values()))

    def rename_file(self, old_name, new_name):
        self._store.copy(old_name, new_name)
        self._store.delete(old_name)

    def delete_file(self, name):
        self._store.delete(name)


class LibraryModel:
    """Applies seeded random changes to `library`, and predicts the images of a source with `prune`."""

    def __init__(self, library, seed, file_count):
        self._library, self.rng, self._numbers = library, random.Random(seed), count(seed * 10**6)
        self.files = {self._create_name(): create_image(next(self._numbers)) for _ in range(file_count)}
        self.metadata = {name: {} for name in self.files}
        self.content_count = file_count
        """The number of distinct contents that scans have seen. Each needs exactly one extraction."""
        library.write_files(self.files)

    def _create_name(self):
        directory = self.rng.choice(["", "a/", "a-b/", "a/b/", "été 100%/", "z/"])
        return f"{directory}{next(self._numbers)}.png"

    def _write_file(self, name):
        self.files[name] = create_image(next(self._numbers))
        self._library.write_files({name: self.files[name]})

    def _rename_file(self, old_name, new_name):
        self._library.rename_file(old_name, new_name)
        self.files[new_name] = self.files.pop(old_name)

    def _apply_operation(self):
        rng, names = self.rng, self.rng.sample(sorted(self.files), 5)
        match rng.choices(["add", "edit", "rename", "delete", "cycle", "overwrite", "rotate"], [4, 2, 3, 2, 2, 1, 1])[
            0
        ]:
            case "add":
                self._write_file(self._create_name())
            case "edit":
                self._write_file(names[0])
            case "rename":
                self._rename_file(names[0], self._create_name())
            case "delete":
                self._library.delete_file(names[0])
                del self.files[names[0]]
            case "cycle":
                cycle = [self._create_name(), *names[: rng.randint(2, 5)]]
                for new_name, old_name in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
                    self._rename_file(old_name, new_name)
            case "overwrite":
                self._rename_file(names[0], names[1])
            case "rotate":
                self._rename_file(names[0], self._create_name())
                self._write_file(names[0])

    def apply_changes(self, operation_count):
        """Apply `operation_count` random operations, sometimes rename a directory, and update the prediction."""
        old_files, old_metadata = dict(self.files), self.metadata
        for _ in range(operation_count):
            self._apply_operation()
        if self.rng.random() < 0.5:
            old_prefix, new_prefix = self.rng.choice(["a-b/", "a/b/", "z/"]), f"moved-{next(self._numbers)}/"
            for name in [name for name in self.files if name.startswith(old_prefix)]:
                self._rename_file(name, new_prefix + name.removeprefix(old_prefix))
        old_names, contents = {data: name for name, data in old_files.items()}, set(self.files.values())
        self.content_count += len(contents - old_names.keys())
        self.metadata = {}
        for name, data in self.files.items():
            is_edit = name in old_files and old_files[name] not in contents
            self.metadata[name] = old_metadata.get(old_names.get(data, name if is_edit else None), {})

    def create_patches(self, patch_count):
        """Return distinct metadata for `patch_count` random images, by id. The caller applies it."""
        patches = {name: {"tag": next(self._numbers)} for name in self.rng.sample(sorted(self.files), patch_count)}
        self.metadata |= patches
        return patches

    def get_expected_images(self):
        """Return the SHA-256 and metadata of each image, by id."""
        return {name: (sha256(data).hexdigest(), self.metadata[name]) for name, data in self.files.items()}
