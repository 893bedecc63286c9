// In every shell, an argument that is not an option's value is completed as a path.
#include "completions.h"

#include <fmt/ranges.h>

#include "console/console.h"

namespace nybble::cli {
namespace {

using Outlines = std::vector<CommandOutline>;

bool takes_path(const OptionOutline& option) {
  return option.value == "FILE" || option.value == "DIR" || option.value == "MODEL";
}

// `text` with `escape` before each of the `special` characters.
std::string with_escapes(std::string_view text, std::string_view special, std::string_view escape) {
  std::string escaped;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) escaped += escape;
    escaped += letter;
  }
  return escaped;
}

std::string bash_completions(const Outlines& commands) {
  std::string names;
  std::string cases;
  for (const CommandOutline& command : commands) {
    std::string options;
    std::string with_text;
    for (const OptionOutline& option : command.options) {
      const std::string words = fmt::format(" {}", fmt::join(option.names, " "));
      options += words;
      if (!option.value.empty() && !takes_path(option)) with_text += words;
    }
    names += " " + command.name;
    cases +=
        fmt::format("    {}) options='{}' with_text='{} ' ;;\n", command.name, options, with_text);
  }
  return fmt::format(R"sh(_nybble() {{
  local options= with_text=
  if ((COMP_CWORD == 1)); then
    COMPREPLY=($(compgen -W '--help --version{}' -- "$2"))
    return
  fi
  case ${{COMP_WORDS[1]}} in
{}  esac
  COMPREPLY=()
  if [[ $with_text == *" $3 "* ]]; then
    compopt +o default 2>/dev/null
  elif [[ $2 == -* ]]; then
    COMPREPLY=($(compgen -W "$options" -- "$2"))
  fi
}}
complete -o default -F _nybble nybble
)sh",
                     names, cases);
}

std::string zsh_completions(const Outlines& commands) {
  const auto text = [](std::string_view help) {
    return with_escapes(with_escapes(help, "\\[]:", "\\"), "\\\"$`", "\\");
  };
  std::string names;
  std::string cases;
  for (const CommandOutline& command : commands) {
    names += fmt::format("    \"{}:{}\"\n", command.name, text(command.help));
    cases += fmt::format("    {}) _arguments \\\n", command.name);
    for (const OptionOutline& option : command.options) {
      const std::string value =
          option.value.empty()
              ? ""
              : fmt::format(":{}:{}", text(option.value), takes_path(option) ? "_files" : " ");
      for (const std::string& name : option.names) {
        cases += fmt::format("      \"*{}[{}]{}\" \\\n", name, text(option.help), value);
      }
    }
    cases += "      '*:path:_files' ;;\n";
  }
  return fmt::format(R"sh(#compdef nybble
_nybble() {{
  local -a names=(
{}  )
  if ((CURRENT == 2)); then
    _describe command names
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $funcstack[1] == _nybble ]]; then _nybble "$@"; else compdef _nybble nybble; fi
)sh",
                     names, cases);
}

std::string fish_completions(const Outlines& commands) {
  const auto text = [](std::string_view help) { return with_escapes(help, "\\'", "\\"); };
  std::string script;
  for (const CommandOutline& command : commands) {
    script += fmt::format("complete -c nybble -n __fish_use_subcommand -f -a {} -d '{}'\n",
                          command.name, text(command.help));
    for (const OptionOutline& option : command.options) {
      script += fmt::format("complete -c nybble -n '__fish_seen_subcommand_from {}'", command.name);
      for (const std::string& name : option.names) {
        script += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
      }
      if (!option.value.empty()) script += takes_path(option) ? " -r" : " -x";
      script += fmt::format(" -d '{}'\n", text(option.help));
    }
  }
  return script;
}

std::string powershell_completions(const Outlines& commands) {
  const auto entry = [](const std::string& name, const std::string& help) {
    return fmt::format("      '{}', '{}'\n", name,
                       with_escapes(help.empty() ? name : help, "'", "'"));
  };
  std::string names;
  std::string cases;
  for (const CommandOutline& command : commands) {
    names += entry(command.name, command.help);
    cases += fmt::format("    '{}' {{\n", command.name);
    for (const OptionOutline& option : command.options) {
      for (const std::string& name : option.names) cases += entry(name, option.help);
    }
    cases += "    }\n";
  }
  return fmt::format(
      R"sh(Register-ArgumentCompleter -Native -CommandName nybble, nybble.exe -ScriptBlock {{
  param($word, $line, $cursor)
  $before = @($line.CommandElements | Where-Object {{ $_.Extent.EndOffset -lt $cursor }})
  $command = if ($before.Count -gt 1) {{ $before[1].ToString() }} else {{ '' }}
  if ($command -and -not $word.StartsWith('-')) {{ return }}
  $pairs = @(switch ($command) {{
    '' {{
{}    }}
{}  }})
  for ($i = 0; $i -lt $pairs.Count; $i += 2) {{
    if ($pairs[$i].StartsWith($word)) {{
      [Management.Automation.CompletionResult]::new($pairs[$i], $pairs[$i], 'ParameterValue', $pairs[$i + 1])
    }}
  }}
}}
)sh",
      names, cases);
}

}  // namespace

std::string completion_script(std::string_view shell, const Outlines& commands) {
  if (shell == "bash") return bash_completions(commands);
  if (shell == "zsh") return zsh_completions(commands);
  if (shell == "fish") return fish_completions(commands);
  if (shell == "powershell") return powershell_completions(commands);
  throw UsageError(fmt::format("the shells are bash, zsh, fish and powershell, not \"{}\"", shell));
}

}  // namespace nybble::cli
