"""`perceptra reference`, through the real command."""

import json
import subprocess
import sys

import pytest

from lightning_perceptra.cli.main import main


def test_the_bump_as_json(capsys):
    main(["reference", "bump", "--dim", "3", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["seminorm"] == pytest.approx(16)
    assert result["knots"] + result["masses"] == pytest.approx([0, 0.5, 1, -3, 4, -1])
    expected = [1 - 1.5 * r if r < 0.5 else (1 - r) ** 2 / (2 * r) for r in result["radii"]]
    assert result["profile"] == pytest.approx(expected)


def test_the_gaussian_as_json_and_as_text(capsys):
    main(["reference", "gaussian", "--dim", "1", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["seminorm"], result["barron_constant"]) == pytest.approx((6.08138760427, 2))
    assert result["ridge"] == pytest.approx(result["profile"])
    main(["reference", "gaussian", "--dim", "10"])
    assert "57.240798968" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("bump --dim 4", "odd"), ("gaussian --dim 0", "from 1"), ("bump", "--dim"), ("hat", "bump")],
)
def test_bad_input_gets_one_line(capsys, arguments, cause):
    with pytest.raises(SystemExit, match="2"):
        main(["reference", *arguments.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_torch_is_not_imported():
    script = (
        "import sys; from lightning_perceptra.cli.main import main;"
        "main(['reference', 'gaussian', '--dim', '2']); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
