"""Recognition of the file formats that the table reader does not support."""

import codecs
import re
from pathlib import Path

from lightning_perceptra.errors import PerceptraError

PREFIX_BYTE_COUNT = 2**16
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
ARCHIVE_SUFFIX = ".npz"


def _via_pandas(expression: str) -> str:
    return f"convert it with {expression}.to_csv('table.csv', index=False)"


_VIA_NUMPY = "save its arrays with numpy.savez('table.npz', x=x, y=y)"
_VIA_SPREADSHEET = "open it in a spreadsheet program and save it as .xlsx or CSV"

# Each entry has a description, a pattern for the file's first bytes, and a remedy. The first
# match counts.
# fmt: off
_FORMATS = [
    ("a Git LFS pointer", rb"version https://git-lfs", "download its content with `git lfs pull`"),
    ("an ARFF file", rb"(?i)(\s*+%[^\n]*+)*+\s*@relation\s",
     _via_pandas("pandas.DataFrame(scipy.io.arff.loadarff(path)[0])")),
    ("a LIBSVM file", rb"(\s*+#[^\n]*+)*+(\s*[-+\d.,eE]+([ \t]+(qid|\d+):[-+\d.eE]+)+[ \t\r]*"
     rb"(#[^\n]*)?(\n|\Z)){2}",
     f"load it with sklearn.datasets.load_svmlight_file, call x.toarray(), and {_VIA_NUMPY}"),
    ("a JSON Lines file", rb'\s*(\{"[^\n]*\}\s*\n\{"|\[[^\n\]]*\]\s*\n\[)',
     _via_pandas("pandas.read_json(path, lines=True)")),
    ("a JSON file", rb'\s*(\{\s*"(?![^\n]*\}\s*\n[^\s}])|\[\s*[\[{]|\[[-+\d\s.,eE]+\]\s*\Z)',
     _via_pandas("pandas.read_json(path)")),
    ("an HTML page", rb"(?i)\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|table)[\s>]",
     "download the raw file, or " + _via_pandas("pandas.read_html(path)[0]")),
    ("an XML file", rb"\s*<\?xml", _via_pandas("pandas.read_xml(path)")),
    ("a PDF document", rb"%PDF-", "copy its table into a spreadsheet and save that as CSV"),
    ("a Parquet file", rb"PAR1\x15", _via_pandas("pandas.read_parquet(path)")),
    ("a Feather/Arrow file", rb"ARROW1\0|FEA1\0", _via_pandas("pandas.read_feather(path)")),
    ("a MATLAB file", rb"MATLAB \d\.\d MAT-file", "export it in MATLAB with writematrix"),
    ("an HDF5 file", rb"\x89HDF", f"open it with h5py, and {_VIA_NUMPY}"),
    ("a NumPy .npy file", rb"\x93NUMPY", "convert it with numpy.savez('table', numpy.load(path))"),
    ("a pickle", rb"\x80[\x02-\x05]",
     "if you trust it, " + _via_pandas("pandas.read_pickle(path)")),
    ("an R data file", rb"RD[AX][23]\n|X\n\0\0", "load it in R and save it with write.csv"),
    ("an SQLite database", rb"SQLite format 3\0",
     _via_pandas("pandas.read_sql(query, connection)")),
    ("an SPSS file", rb"\$FL[23]@", _via_pandas("pandas.read_spss(path)")),
    ("a Stata file", rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\0",
     _via_pandas("pandas.read_stata(path)")),
    ("an Excel .xls or encrypted workbook", rb"\xd0\xcf\x11\xe0", _VIA_SPREADSHEET),
    ("an OpenDocument .ods file", rb"(?s)PK\x03\x04.*opendocument\.spreadsheet", _VIA_SPREADSHEET),
    ("a tar archive", rb"(?s).{257}ustar( {2})?\0", "extract the table with `tar -xf`"),
    ("a gzip file", rb"\x1f\x8b", "decompress it with `gunzip`"),
    ("a bzip2 (.bz2) file", rb"BZh[1-9]1AY&SY", "decompress it with `bunzip2`"),
    ("an xz file", rb"\xfd7zXZ\0", "decompress it with `unxz`"),
    ("a Zstandard file", rb"\x28\xb5\x2f\xfd", "decompress it with `unzstd`"),
    ("a ZIP archive", rb"PK\x03\x04",
     "extract the table with `unzip`, or restore the suffix of a renamed .xlsx or .npz file"),
]
# fmt: on

# The first bytes of these formats show only the container, so the suffix identifies the content.
_CONTAINER_SIGNATURES = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"PK\x03\x04")
_DESCRIPTIONS_BY_SUFFIX = {
    (".rds", ".rda", ".rdata"): "an R data file",
    (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"): "a tar archive",
    (".ods",): "an OpenDocument .ods file",
}


def check_format(path: Path, prefix: bytes) -> None:
    """Reject a file in a known unsupported format.

    The content decides, because delimited text is often named .xls, .mat or .dta.

    Args:
        path: The file.
        prefix: Its first `PREFIX_BYTE_COUNT` bytes.

    Raises:
        PerceptraError: If the format is recognized. The message says how to convert the file.
    """
    if prefix.startswith(b"PK") and path.suffix.lower() in (*WORKBOOK_SUFFIXES, ARCHIVE_SUFFIX):
        return
    content_description = None
    if prefix.startswith(_CONTAINER_SIGNATURES):
        for suffixes, description in _DESCRIPTIONS_BY_SUFFIX.items():
            if path.name.lower().endswith(suffixes):
                content_description = description
    prefix = prefix.removeprefix(codecs.BOM_UTF8)
    for description, pattern, remedy in _FORMATS:
        if description == content_description or re.match(pattern, prefix):
            raise PerceptraError(f"{path} is {description}, which is not supported: {remedy}.")
