"""`nybble completions`, in the shells themselves."""

import shutil
import subprocess

import pytest

# Each prints what its shell offers at the end of the line in $LINE, once it has read $SCRIPT.
SHELLS = {
    "bash": [
        "bash",
        "-c",
        """source "$SCRIPT"; read -ra COMP_WORDS <<<"$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _nybble nybble "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """,
    ],
    "fish": ["fish", "--no-config", "-c", 'source $SCRIPT; complete -C "$LINE" | cut -f1'],
    "zsh": [
        "zsh",
        "-fc",
        r"""zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell 'autoload compinit; compinit -uD; source $SCRIPT'
        zpty -w shell 'nybble() { print -r "got $@[-1]" done; exit }'
        zpty -w shell "$LINE"$'\t'
        zpty -r shell shown '*got [-a-z]* done*'; print -- ${${shown##*got }%% *}""",
    ],
    "powershell": [
        "pwsh",
        "-NoProfile",
        "-Command",
        ". $env:SCRIPT;(TabExpansion2 $env:LINE $env:LINE.Length).CompletionMatches.CompletionText",
    ],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_commands_and_their_own_options(nybble, shell, tmp_path, monkeypatch):
    if shell == "powershell" and not shutil.which("pwsh"):
        pytest.skip("PowerShell is not installed, and Debian has no package of it")
    script = tmp_path / "script.ps1"
    script.write_text(nybble("completions", shell).stdout)
    monkeypatch.setenv("SCRIPT", str(script))

    def offered(line):
        monkeypatch.setenv("LINE", line)
        return subprocess.check_output(SHELLS[shell], cwd=tmp_path, text=True, timeout=300).split()

    assert offered("nybble conv") == ["convert"]
    assert offered("nybble run model --temp") == ["--temperature"]
    assert "--temperature" not in offered("nybble convert model --temp")


def test_another_shell_is_refused(nybble):
    assert "bash, zsh, fish" in nybble("completions", "csh", status=2).stderr
