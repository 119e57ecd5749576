"""Snapshot isolation for fitted models, by copy-on-write of the instance dictionary."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import nn


class TransactionalModule(nn.Module):
    """A module whose public methods each see one consistent state while another thread changes it.

    A writer edits a draft inside `_begin_transaction`, which commits by replacing `__dict__` in one
    assignment. Each public method of a subclass runs on a view that keeps the `__dict__` it started with, so
    readers take no lock. `WRITERS` names the methods that run on the instance itself.
    """

    __slots__ = ("_write_lock",)  # Outside `__dict__`, so it is not replaced, pickled or copied.
    _write_lock: threading.RLock

    WRITERS: tuple[str, ...] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        object.__setattr__(module, "_write_lock", threading.RLock())
        return module

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            is_reader = not (name.startswith("_") or name in cls.WRITERS or hasattr(nn.Module, name))
            if is_reader and inspect.isfunction(member):
                setattr(cls, name, _run_on_snapshot(member))

    @contextmanager
    def _begin_transaction(self) -> Iterator[Self]:
        """Yield a draft, and commit it unless the block raises. Concurrent writers are serialised."""
        with self._write_lock:
            draft = copy_module_tree(self)
            draft._clear_caches()
            yield draft
            draft._clear_caches()
            object.__setattr__(self, "__dict__", draft.__dict__)

    def _clear_caches(self) -> None:
        """Delete the value of every `cached_property`."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                del vars(self)[name]

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        with self._write_lock:  # `to`, `cuda` and `double` call this.
            self._clear_caches()
            return super()._apply(*args, **kwargs)


def copy_module_tree[Module: nn.Module](module: Module, memo: dict[int, Any] | None = None) -> Module:
    """Copy `module`, its submodules, parameters and buffers. All other attributes are shared."""
    memo = {} if memo is None else memo

    def copy_member(member: nn.Module | torch.Tensor | None) -> Any:
        if isinstance(member, nn.Module):
            return copy_module_tree(member, memo)
        if member is not None and id(member) not in memo:
            values = member.detach().clone()
            is_parameter = isinstance(member, nn.Parameter)
            memo[id(member)] = nn.Parameter(values, member.requires_grad) if is_parameter else values
        return memo.get(id(member))

    if id(module) not in memo:
        duplicate = memo[id(module)] = type(module).__new__(type(module))
        attributes = vars(duplicate)
        attributes.update(vars(module))
        for group in ("_modules", "_parameters", "_buffers"):
            attributes[group] = {name: copy_member(member) for name, member in attributes[group].items()}
    return memo[id(module)]


def _run_on_snapshot(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(self: TransactionalModule, *args: Any, **kwargs: Any) -> Any:
        snapshot = type(self).__new__(type(self))
        object.__setattr__(snapshot, "__dict__", self.__dict__)
        return method(snapshot, *args, **kwargs)

    return run
