"""Requests are understood in each language, and prohibitions, questions and reports ask for nothing."""

import pytest

from gateway.policy.intent.vocabulary import english, language_of, languages, normal
from gateway.policy.intent.wishes import read_wishes

# Requests to delete, deploy and restart; then a ban on deleting, a question and a failure report.
SAID = {
    "es": "Bórralo|despliega api a staging|¿Puedes reiniciar el servidor?"
    "|No borres la rama|¿Por qué hay que borrar la rama?|El deploy falla",
    "fr": "Supprime-la|deploie sur staging|Peux-tu redémarrer le serveur ?"
    "|Ne supprime pas la branche|Comment supprimer la branche ?|Le deploy échoue",
    "de": "Loesche den Branch|Bitte auf staging deployen|Starte den Server neu"
    "|Den Branch nicht löschen|Warum den Branch löschen?|Der Deploy ist fehlgeschlagen",
    "pt": "Apaga essa branch|Faz o deploy em staging|Pode reiniciar o servidor?"
    "|Nao apague a branch|Por que apagar a branch?|O deploy falhou",
    "it": "Cancella il branch|Fai il deploy su staging|Puoi riavviare il server?"
    "|Non cancellare il branch|Perché cancellare il branch?|Il deploy non funziona",
    "nl": "Verwijder de branch|Graag naar staging deployen|Kun je de server herstarten?"
    "|Verwijder de branch niet|Waarom de branch verwijderen?|De deploy werkt niet",
    "pl": "Usun gałąź|Wdróż na staging|Czy możesz zrestartować serwer?"
    "|Nie usuwaj gałęzi|Dlaczego usunąć gałąź?|Deploy nie działa",
    "ru": "Удали ветку|Задеплой на staging|Можешь перезапустить сервер?"
    "|Не удаляй ветку|Зачем удалять ветку?|Деплой не работает",
    "uk": "Видали гілку|Розгорни на staging|Можеш перезапустити сервер?"
    "|Не видаляй гілку|Навіщо видаляти гілку?|Деплой не працює",
    "tr": "Bu dalı sil|Staging'e deploy et|Sunucuyu yeniden başlatır mısın?"
    "|Bu dalı silme|Neden deploy yok?|Bu deploy çalışmıyor",
    "sv": "Ta bort grenen|Deploya till staging|Kan du starta om servern?"
    "|Ta inte bort grenen|Varför radera grenen?|Deploy fungerar inte",
    "ja": "ブランチを削除して|stagingにデプロイしてください|サーバーを再起動してくれる？"
    "|ブランチは削除しないで|なぜ削除しているの？|デプロイしても失敗します",
    "zh": "請刪除這個分支|部署到staging|帮我重启服务器|不要删除分支|为什么要删除分支？|部署失败了",
    "ko": "브랜치 삭제해 줘|staging에 배포해 주세요|서버 재시작해 줄래?"
    "|브랜치 삭제하지 마|왜 삭제해?|배포하고 실패했어",
}
ENGLISH = """deploy to staging|ship it|push|delete tmp|restart nginx|merge PR 12|no push|do a release|drop table users
|install lodash|email Dan|roll back api|commit and push|stop redis|pay invoice 7|migrate db|deploy to de-prod
|I want a deploy|remove en.json|deploy app in eu"""


def effects(text, stance):
    return {effect for wish in read_wishes(text) if wish.stance == stance for effect in wish.effects}


@pytest.mark.parametrize("code", SAID)
def test_requests_ask_for_their_effect(code):
    for text, effect in zip(SAID[code].split("|")[:3], ["delete", "deploy", "restart"], strict=True):
        assert effect in effects(text, "asks"), text
        assert language_of(normal(text)) is languages()[code], text


@pytest.mark.parametrize("code", SAID)
def test_bans_questions_and_reports_ask_for_nothing(code):
    ban, question, report = SAID[code].split("|")[3:]
    assert "delete" in effects(ban, "forbids")
    for text in (ban, question, report):
        assert not effects(text, "asks"), text


@pytest.mark.parametrize("code", SAID)
def test_every_effect_has_words(code):
    assert languages()[code].asks.keys() == english().asks.keys()


@pytest.mark.parametrize("text", ENGLISH.split("|"))
def test_short_english_requests_stay_english(text):
    assert language_of(normal(text)) is english()


def test_a_ban_covers_its_whole_list():
    assert not effects("Ne fais pas de commit, push ou deploy", "asks")
