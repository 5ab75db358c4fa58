import io
import json
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from same_train.datasets.importing import import_dataset
from same_train.datasets.store import Dataset
from same_train.errors import InvalidInput


class Workbench:
    """Writes datasets into a folder of its own and imports them."""

    def __init__(self, root):
        self.root = root
        self.destination = root / "stored.db"
        self.red, self.blue = self.png("red"), self.png("blue")

    @staticmethod
    def png(colour):
        buffer = io.BytesIO()
        Image.new("RGB", (8, 8), colour).save(buffer, "PNG")
        return buffer.getvalue()

    @staticmethod
    def parquet(rows, metadata=None):
        buffer = io.BytesIO()
        table = pyarrow.Table.from_pylist(rows).replace_schema_metadata(metadata)
        pyarrow.parquet.write_table(table, buffer)
        return buffer.getvalue()

    @staticmethod
    def encoded(content):
        if isinstance(content, bytes):
            return content
        return (content if isinstance(content, str) else json.dumps(content)).encode()

    def file(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.encoded(content))
        return path

    def folder(self, files):
        for name, content in files.items():
            self.file(f"data/{name}", content)
        return self.root / "data"

    def zip(self, files):
        with zipfile.ZipFile(self.root / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, self.encoded(content))
        return self.root / "data.zip"

    def examples(self, path, **options):
        self.summary = import_dataset(path, self.destination, **options)
        with Dataset(self.destination) as dataset:
            return list(dataset)

    def answers(self, path, **options):
        return [example[-1].text for example in self.examples(path, **options)]

    def refusal(self, path, **options):
        self.destination.unlink(missing_ok=True)
        with pytest.raises(InvalidInput) as raised:
            import_dataset(path, self.destination, **options)
        assert not self.destination.exists()
        assert not list(self.root.glob("*.partial"))
        assert str(self.root) not in str(raised.value)
        return str(raised.value)


@pytest.fixture
def bench(tmp_path):
    return Workbench(tmp_path)
