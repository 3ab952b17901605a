"""Say why a model's files are not at hand: a wrong folder, a wrong name, or a model that is not downloaded."""

from pathlib import Path

from huggingface_hub import constants, errors

from clipmill.errors import ConfigError
from clipmill.redact import redact_text


class HubUnreachable(ConfigError):
    """Unlike a wrong name, this may pass by itself."""


def folder_error(path: Path) -> ConfigError:
    if path.is_file():
        return ConfigError(f"the model {path} is a file; set engine.model to the folder that holds config.json")
    if not path.is_dir():
        advice = "write it without ~" if str(path).startswith("~") else "mount it, or correct engine.model"
        return ConfigError(f"there is no model folder {path}; {advice}")
    inner = [found.parent for depth in ("*", "snapshots/*") for found in path.glob(f"{depth}/config.json")]
    advice = f"set engine.model to {inner[0]}" if inner else "download the model into it, or correct engine.model"
    return ConfigError(f"the model folder {path} holds no config.json; {advice}")


def hub_error(model: str, revision: str | None, error: Exception, *, asked: bool) -> ConfigError:
    """From the error that the hub's client gave for config.json. Without `asked`, it only looked in its cache."""
    absent, cache = f"the model {model!r} is not downloaded", constants.HF_HUB_CACHE
    download = f"run `hf download {model}{f' --revision {revision}' if revision else ''}`"
    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    match error:
        case errors.GatedRepoError():
            text = f"{absent}, and is gated; accept its terms on the hub, and set HF_TOKEN"
        case errors.HFValidationError():
            text = f"the model {model!r} is neither a folder nor a name such as Qwen/Qwen3-VL-8B-Instruct; "
            text += "correct engine.model"
        case errors.RepositoryNotFoundError():
            text = f"there is no model {model!r}, as a folder or on the hub; "
            text += "correct engine.model, or set HF_TOKEN if the model is private"
        case errors.RevisionNotFoundError():
            text = f"the model {model!r} has no revision {revision!r}; correct engine.args.revision"
        case errors.RemoteEntryNotFoundError():
            text = f"the model {model!r} has no config.json; set engine.model to a model in the transformers format"
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403):
            text = f"{absent}, and the hub refuses access ({error.response.status_code}); check HF_TOKEN"
        case OSError(errno=int()):
            text = f"{absent}, and {cache} cannot be written ({error.strerror}); set HF_HOME to a folder that can"
        case _ if not asked:
            text = f"{absent} into {cache}; if that is its name on the hub, {download}"
        case _ if constants.HF_HUB_OFFLINE:
            text = f"{absent} into {cache}, and HF_HUB_OFFLINE is set; unset it, or {download} without it"
        case _:
            reason = str(error).strip().partition("\n")[0]
            text = f"{absent} into {cache}, and {constants.ENDPOINT} cannot be reached ({reason}); "
            return HubUnreachable(redact_text(f"{text}check the network, or set engine.model to a copy on a disk"))
    return ConfigError(text)
