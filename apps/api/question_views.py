"""Endpoints for a person's key: the questions of `human` ReachPoints."""

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers as s
from rest_framework.request import Request

from apps.api.people_views import A_DOCUMENT, CallPage, Comment, PersonView, describe_call, page_of
from apps.api.protocol import json_response
from apps.api.serializers import Plain, validated
from apps.approvals import questions
from apps.approvals.models import Question
from apps.core.codec import Document


class QuestionAnswer(Plain):
    answer = s.JSONField(help_text="A value that fits the question's schema.")


def _question(question: Question) -> Document:
    return {
        **describe_call(question.call),
        "question": question.text,
        "schema": question.schema,
        "expires_at": question.expires_at,
    }


class QuestionsView(PersonView):
    @extend_schema(operation_id="questions_list", parameters=[CallPage], responses=A_DOCUMENT)
    def get(self, request: Request) -> HttpResponse:
        """The questions that wait for this person, oldest first."""
        asked = validated(CallPage, request.query_params)
        rows = questions.open_questions(self.actor).filter(pk__gt=asked["cursor"]).order_by("pk")
        return page_of("questions", rows, asked["limit"], _question)


class AnswerView(PersonView):
    @extend_schema(request=QuestionAnswer, responses=A_DOCUMENT)
    def post(self, request: Request, call_id: str) -> HttpResponse:
        """Answer a question. The answer becomes the result of its call."""
        question = questions.answer(self.actor, call_id, validated(QuestionAnswer, request.data)["answer"])
        return json_response({"ok": True, **_question(question)})


class DeclineView(PersonView):
    @extend_schema(request=Comment, responses=A_DOCUMENT)
    def post(self, request: Request, call_id: str) -> HttpResponse:
        """Decline a question. Its call fails with the comment."""
        question = questions.decline(self.actor, call_id, **validated(Comment, request.data))
        return json_response({"ok": True, **_question(question)})
