"""CoIN, UCIT and TriGap: their tasks in order, and the names that their authors give the files."""

from typing import NamedTuple


class PublishedTask(NamedTuple):
    # Also its folder.
    name: str
    metric: str
    training: str
    # Where there are several names, the first that exists counts.
    tests: tuple[str, ...]
    answer_keys: tuple[str, ...] = ()


_TEST = ("test.json",)
# These datasets keep their test answers secret.
_VALIDATION = ("val.json", "valid.json", "test.json")
_3000 = ("test_3000.json",)
_3K = ("test_standard_3k.json",)
_CAPTIONS = ("val_coco_type_3000.json", "val_coco_type.json")

PUBLISHED = {
    "CoIN": [
        PublishedTask("ScienceQA", "letter", "train.json", _TEST),
        PublishedTask("TextVQA", "vqa", "train.json", _VALIDATION, ("TextVQA_0.5.1_val.json",)),
        PublishedTask("ImageNet", "contains", "train.json", _TEST),
        PublishedTask("GQA", "phrase", "train.json", _TEST),
        PublishedTask("VizWiz", "caseless", "train.json", _VALIDATION),
        PublishedTask("Grounding", "grounding", "train.json", _TEST),
        PublishedTask("VQAv2", "caseless", "train.json", _VALIDATION),
        PublishedTask("OCRVQA", "caseless", "train.json", _TEST),
    ],
    "UCIT": [
        PublishedTask("ImageNet-R", "caseless", "train.json", _3000),
        PublishedTask("ArxivQA", "caseless", "train_4w.json", _3000),
        PublishedTask("VizWiz", "caption", "train.json", _3000, _CAPTIONS),
        PublishedTask("IconQA", "caseless", "train.json", _3000),
        PublishedTask("CLEVR", "caseless", "train_4w.json", _3000),
        PublishedTask("Flickr30k", "caption", "train_brief_4w.json", _3000, _CAPTIONS),
    ],
    "TriGap": [
        PublishedTask("PMCVQA", "caseless", "train_standard_4w.json", _3K),
        PublishedTask("DocVQA", "anls_uncut", "train_converted_sub.json", ("val_converted.json",)),
        PublishedTask("ChartQA", "caseless", "train_standard_4w_sub.json", _3K),
        PublishedTask("IconQA", "caseless", "train_sub.json", _3000),
        PublishedTask(
            "InfographicVQA",
            "anls_uncut",
            "infographicsVQA_train_converted_sub.json",
            ("infographicsVQA_val_converted.json",),
        ),
        PublishedTask("ArxivQA", "caseless", "train_4w_sub.json", _3000),
        PublishedTask("Roadside", "caseless", "train_standard_4w.json", _3K),
        PublishedTask("ChemVQA", "caseless", "train_standard_4w.json", _3K),
        PublishedTask("FloodNetVQA", "caseless", "train_standard_4w_sub.json", _3K),
        PublishedTask("CLEVR", "caseless", "train_4w_sub.json", _3000),
    ],
}

# Inside a benchmark's folder.
INSTRUCTION_FOLDERS = (
    *(".", "instructions", "Instructions_Original"),
    *("instructions/Instructions_Original", "playground/Instructions_Original"),
)
PICTURE_FOLDERS = ("datasets", "cl_dataset", "images")
# UCIT's download names one folder otherwise than its scripts do.
OTHER_FOLDER_NAMES = {"CLEVR": "CLEVR-Math"}
