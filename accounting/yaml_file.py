"""YAML as users' files need it: errors of one line, and no key silently lost."""

from typing import Any

import yaml


class _Loader(yaml.SafeLoader):
    """Refuses a key that appears twice, of which PyYAML would keep only the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                problem = f"the key {key.value} appears twice; join the two"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_yaml(source: bytes | str) -> Any:
    try:
        return yaml.load(source, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise yaml.YAMLError(f"{line}{error.problem}{_hint(error)}") from error
    except yaml.reader.ReaderError as error:
        raise yaml.YAMLError(f"byte {error.position} is not UTF-8 text; save the file as UTF-8") from error
    except (ValueError, RecursionError) as error:  # such as the date 2026-13-01
        raise yaml.YAMLError(f"a value cannot be read: {error}") from error


def _hint(error: yaml.MarkedYAMLError) -> str:
    said = f"{error.context} {error.problem}"
    if "'\\t'" in said:
        return "; indent with spaces, not tabs"
    if "alias" in said:
        return '; put a name that starts with * in quotes, as "*-mini"'
    if "twice" in said:
        return ""
    return "; check the indentation, and that each key ends in a plain colon and a space"
