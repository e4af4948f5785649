"""The pages of people and groups."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth import admin as stock_admin
from django.contrib.auth.models import Group, User
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from apps.access import accounts
from apps.access.accounts import ADMINISTRATOR, END_USER, MEMBER, role_of
from apps.access.people import SECURITY, Actor
from apps.console.admin.base import ActorAdmin, badges, listed
from apps.console.admin.membership import MembershipForm, save_checked
from apps.console.pages import go_to
from apps.console.signin import identities, throttle, totp, unlocking
from apps.core.codec import Document
from apps.core.errors import Conflict, Invalid

ROLES = {
    MEMBER: _("Member"),
    SECURITY: _("Security"),
    ADMINISTRATOR: _("Administrator"),
    END_USER: _("End user, with no console"),
}
ROLE_HELP = _("A member has the rights that namespaces give them. Security sees everything and reviews changes.")

for _model in (stock_admin.User, stock_admin.Group):  # type: ignore[attr-defined]
    admin.site.unregister(_model)


class AccountForm(forms.Form):
    email = forms.EmailField(label=_("E-mail address"), required=False)
    role = forms.ChoiceField(label=_("Role"), choices=ROLES, help_text=ROLE_HELP)


class NewPersonForm(AccountForm):
    username = forms.CharField(label=_("User name"), max_length=150)
    field_order = ["username"]


class PersonForm(AccountForm, MembershipForm):
    groups = forms.ModelMultipleChoiceField(
        Group.objects.exclude(name=SECURITY).order_by("name"),
        label=_("Groups"),
        required=False,
        widget=forms.CheckboxSelectMultiple({"wide": True}),
    )
    is_active = forms.BooleanField(label=_("May sign in and use their keys"), required=False)


class MembersForm(MembershipForm):
    members = forms.ModelMultipleChoiceField(
        User.objects.order_by("username"),
        label=_("Members"),
        required=False,
        widget=forms.CheckboxSelectMultiple({"wide": True}),
    )


class NewGroupForm(MembersForm):
    name = forms.CharField(label=_("Name"), max_length=150)
    field_order = ["name"]

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        if User.objects.filter(username=name).exists() or Group.objects.filter(name=name).exists():
            raise forms.ValidationError(_("A person or a group already has this name."))
        return name


def _person_as_stored(pk: int) -> Document:
    person = User.objects.prefetch_related("groups").get(pk=pk)
    groups = sorted(group.pk for group in person.groups.all() if group.name != SECURITY)
    return {"email": person.email, "role": role_of(person), "groups": groups, "is_active": person.is_active}


def _group_as_stored(name: str) -> Document:
    return {"members": sorted(User.objects.filter(groups__name=name).values_list("pk", flat=True))}


class AdministeredAdmin(ActorAdmin):
    def may_list(self, actor: Actor) -> bool:
        return actor.is_administrator

    def may_add(self, actor: Actor) -> bool:
        return actor.is_administrator

    def saved(self, request: HttpRequest, message: StrOrPromise = "") -> HttpResponseBase:
        messages.success(request, message or _("Saved."))
        return go_to(request, self.url("changelist"))


@admin.register(User)
class PersonAdmin(AdministeredAdmin):
    list_display = ("username", "email", "role", "member_of", "state")
    list_title, add_title = _("People"), _("Add a person")
    ordering = ("username",)
    search_fields = ("username", "email")
    explanation = _("Name a person, or their group, as an owner or an approver on a namespace's page.")

    def rows(self, actor: Actor) -> QuerySet[User]:
        return User.objects.prefetch_related("groups")

    def add(self, request: HttpRequest, actor: Actor) -> HttpResponseBase:
        form, password = NewPersonForm(request.POST or None), accounts.new_password()
        if form.is_valid():
            typed = form.cleaned_data
            try:
                person = accounts.create_person(actor, typed["username"], typed["role"], password, typed["email"])
                return self.show(request, "console/password.html", person.username, password=password)
            except Invalid as error:
                for place, problem in error.faults:
                    form.add_error(place if place in form.fields else None, problem)
        return self.show(request, "console/form.html", self.add_title, form=form)

    def change(self, request: HttpRequest, actor: Actor, row: User) -> HttpResponseBase:
        is_external = identities.is_external(row)
        if "reset" in request.POST:
            if is_external:
                raise Conflict(str(_("They sign in with their company account, so no password works here.")))
            password = accounts.reset_password(actor, row)
            return self.show(request, "console/password.html", row.username, password=password)
        if "unlock" in request.POST:
            unlocking.unlock(actor, row)
            return self.saved(request, _("%(name)s may try to sign in again.") % {"name": row.username})
        if "lost_phone" in request.POST:
            unlocking.reset(actor, row)
            done = _("%(name)s is signed out everywhere. Their second step is off, and their keys are revoked.")
            return self.saved(request, done % {"name": row.username})
        read = partial(_person_as_stored, row.pk)
        form = PersonForm(request.POST or None, read())

        def save() -> None:
            typed = {name: value for name, value in form.cleaned_data.items() if name != "seen"}
            accounts.change_person(actor, User.objects.get(pk=row.pk), **typed)

        if (unsaved := save_checked(actor, form, read, save) if form.is_valid() else {"form": form}) is None:
            return self.saved(request)
        signing_in = {"is_locked": bool(throttle.locked_among([row.username])), "has_two_step": totp.is_on(row)}
        return self.show(request, "console/person.html", row.username, is_external=is_external, **unsaved, **signing_in)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listed = super().get_changelist_instance(request)
        locked = throttle.locked_among(row.username for row in listed.result_list)
        for row in listed.result_list:
            row.is_locked = row.username in locked
        return listed

    @admin.display(description=_("Role"))
    def role(self, row: User) -> str:
        return str(ROLES[role_of(row)])

    @admin.display(description=_("Groups"))
    def member_of(self, row: User) -> str:
        return listed([group.name for group in row.groups.all() if group.name != SECURITY])

    @admin.display(description=_("State"))
    def state(self, row: Any) -> str:
        return badges("active" if row.is_active else "off", row.is_locked and "locked")


@admin.register(Group)
class GroupAdmin(AdministeredAdmin):
    list_display = ("name", "members")
    list_title, add_title = _("Groups"), _("Add a group")
    ordering = ("name",)
    search_fields = ("name",)
    explanation = _("A namespace can name a group as its owners or approvers.")

    def rows(self, actor: Actor) -> QuerySet[Group]:
        return Group.objects.annotate(size=Count("user"))

    def add(self, request: HttpRequest, actor: Actor) -> HttpResponseBase:
        form = NewGroupForm(request.POST or None, {"members": []})
        return self._edit(request, actor, form, None)

    def change(self, request: HttpRequest, actor: Actor, row: Group) -> HttpResponseBase:
        if "remove" in request.POST:
            accounts.remove_group(actor, row)
            return self.saved(request, _("The group is removed."))
        return self._edit(request, actor, MembersForm(request.POST or None, _group_as_stored(row.name)), row)

    def _edit(self, request: HttpRequest, actor: Actor, form: MembersForm, row: Group | None) -> HttpResponseBase:
        unsaved: dict[str, Any] | None = {"form": form}
        if form.is_valid():
            name, members = row.name if row else form.cleaned_data["name"], form.cleaned_data["members"]
            save = partial(accounts.save_group, actor, name, members)
            unsaved = save_checked(actor, form, partial(_group_as_stored, name), save)
        if unsaved is None:
            return self.saved(request)
        return self.show(request, "console/group.html", row or self.add_title, group=row, **unsaved)

    @admin.display(description=_("Members"))
    def members(self, row: Any) -> int:
        return int(row.size)
