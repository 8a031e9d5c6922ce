"""Unsupported formats are named with a conversion, and text is decoded deterministically."""

import bz2
import gzip
import lzma
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from lightning_perceptra.errors import PerceptraError
from lightning_perceptra.io.tables import read_table

FRAME = pd.DataFrame({"x": [0.5, 1.5], "y": [2.0, 3.0]})
CSV = b"x,y\n0.5,2\n1.5,3\n"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        FRAME.to_sql("samples", connection)


def write_tar(path, mode="w"):
    Path("inner.csv").write_bytes(CSV)
    with tarfile.open(path, mode) as archive:
        archive.add("inner.csv")


def write_ods(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")


# A file's content is a function that writes it, or its first bytes if no writer is installed.
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t", b"% note\n\n@RELATION parts\n@attribute x numeric\n@data\n1\n", "ARFF.*loadarff"),
        ("t", b"+1 1:0.5 3:-1\n-1 1:0.25 2:1e-3\n", "LIBSVM.*load_svmlight_file"),
        ("t", FRAME.to_json, "JSON file.*read_json"),
        ("t", lambda path: FRAME.to_json(path, orient="records", indent=2), "JSON file"),
        ("t", lambda path: FRAME.to_json(path, orient="values"), "JSON file"),
        ("t", lambda path: FRAME.to_json(path, orient="records", lines=True), "lines=True"),
        ("t.csv", FRAME.to_html, "HTML.*read_html"),
        ("t.xlsx", b"\n<!DOCTYPE html>\n<html>", "HTML"),
        ("t", b'<?xml version="1.0"?>\n<data>', "XML.*read_xml"),
        ("t", b"%PDF-1.7\n", "PDF"),
        ("t", b"PAR1\x15\x04\x15", "Parquet.*read_parquet"),
        ("t", b"ARROW1\0\0", "Feather/Arrow.*read_feather"),
        ("t", b"\x89HDF\r\n\x1a\n", "HDF5.*h5py"),
        ("t.mat", lambda path: scipy.io.savemat(path, {"x": [1]}), "MATLAB.*writematrix"),
        ("t.npy", lambda path: np.save(path, FRAME), r"\.npy.*savez"),
        ("t", FRAME.to_pickle, "pickle.*read_pickle"),
        ("t", b"RDX3\nX\n\0\0", "R data.*write.csv"),
        ("t.rds", gzip.compress(b"X\n\0\0"), "R data"),
        ("t", write_sqlite, "SQLite.*read_sql"),
        ("t", b"$FL2@(#) SPSS DATA FILE", "SPSS.*read_spss"),
        ("t", FRAME.to_stata, "Stata.*read_stata"),
        ("t", lambda path: FRAME.to_stata(path, version=118), "Stata"),
        ("t.xlsx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"\.xls .*spreadsheet"),
        ("t", write_ods, r"\.ods.*spreadsheet"),
        ("t", write_tar, "tar archive.*tar -xf"),
        ("t.tar.gz", lambda path: write_tar(path, "w:gz"), "tar archive"),
        ("t.csv", gzip.compress(CSV), "gzip.*gunzip"),
        ("t", bz2.compress(CSV), "bz2.*bunzip2"),
        ("t", lzma.compress(CSV), "xz.*unxz"),
        ("t", b"\x28\xb5\x2f\xfd", "Zstandard.*unzstd"),
        ("t.zip", FRAME.to_csv, "ZIP.*unzip"),
        ("t.csv", LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        ("t.npz", LFS_POINTER, "Git LFS pointer"),
        ("t", Path.mkdir, "directory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsupported_format_is_named(name, content, message):
    path = Path(name)
    if callable(content):
        content(path)
    else:
        path.write_bytes(content)
    with pytest.raises(PerceptraError) as error_info:
        read_table(path)
    error_info.match(f"^.*?{name}.* is .*{message}")


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("t.xls", "x\ty"),
        ("t.rds", "x\ty"),
        ("t", "PAR1\tPAR2"),
        ("t", "[m]\t[s]"),
        ("t", '{"seed": 1}\nx\ty'),
    ],
)
def test_text_that_resembles_another_format_is_read(name, header):
    Path(name).write_text(header + "\n0.5\t2\n1.5\t3\n")
    assert read_table(name).y.tolist() == [2, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "cp1252"])
def test_smart_quotes_and_entities_are_not_rewritten(encoding):
    Path("t.csv").write_bytes("“a” – b,&amp;\n0.5,2\n".encode(encoding))
    samples = read_table("t.csv")
    assert (samples.x_names, samples.y_name) == (("“a” – b",), "&amp;")


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "cp866"])
def test_other_code_pages_keep_numbers_and_classes_without_a_detector(encoding, monkeypatch):
    monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda _: pytest.fail("A detector ran."))
    Path("t.csv").write_bytes("Доза,Класс\n0.5,Б\n1.5,Н\n2.5,Б\n".encode(encoding))
    samples = read_table("t.csv", labels=True)
    assert samples.x.tolist() == [[0.5], [1.5], [2.5]]
    assert samples.y[0] == samples.y[2] != samples.y[1]
