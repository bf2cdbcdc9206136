"""What a heading says of its column, for the cases that the values leave open.

The words are English, with the commonest of French, German, Spanish, Portuguese, Italian and Dutch.
"""

import functools
import re

from ihh_er.base.text import words_of

_PERSON = (
    "patient|patienten|paciente|paziente|pat|pt|person|subject|subj|participant|respondent|member|"
    "client|customer|user|employee|staff|doctor|physician|clinician|provider|attending|surgeon|"
    "nurse|mother|father|parent|child|spouse|guardian|guarantor|kin|contact"
)
_RECORD = (
    "record|chart|account|acct|case|encounter|enc|visit|stay|hadm|admission|appointment|episode|"
    "claim|household|family|insurance|policy|passport|nhs|national|fall|dossier|historia"
)
_NUMBER = "id|identifier|number|nbr|num|no|nr|key|#|nummer|numero"
_CODE = r"\w*code|codigo|codice|\w+ cd|icd ?\d*|drg|cpt|dx|snomed|loinc|ndc|atc|zip|plz|cep"
_PLACE = (
    "hospital|hosp|site|ward|clinic|facility|department|center|centre|town|city|village|county|"
    "chiefdom|parish|borough|province|"
    "district|municipality|neighbou?rhood|ville|commune|stadt|ort|ciudad|cidade|municipio|comune"
)
_AMOUNT = (
    "age|alter|edad|idade|eta|leeftijd|count|total|sum|amount|charges?|costs?|price|fees?|paid|"
    "payment|income|salary|weight|height|length|volume|dose|score|rate|level|offset|duration|wait|"
    "seconds|min|mins|minutes|hours?|days?|weeks?|months?|years?|number of|num of|mg|ml|kg|usd|eur|"
    "population|pop|revenue|expenses?|distance|value|result|los|wt|bwt|grams|platelets|plt|"
    "kosten|betrag|cout|montant|costo|coste|importe|custo|valor|gewicht|poids|peso"
)


@functools.lru_cache(maxsize=1 << 15)
def _says(pattern: str, heading: str) -> bool:
    return bool(re.fullmatch(pattern, words_of(heading)))


def _numbers_one_of(nouns: str) -> str:
    """As in "patient id" and "ID paciente"."""
    number = f"({_NUMBER}|code|codigo)"
    return rf"(.* )?({nouns}) ?{number}|{number} (d[eo]l? )?({nouns})"


def numbers_a_person(heading: str) -> bool:
    """As "Patient ID" and "MRN" do."""
    return _says(rf"{_numbers_one_of(_PERSON)}|(.* )?(mrn|ssn|(unique ?)?pid)", heading)


def names_a_person(heading: str) -> bool:
    """Whether the heading is that of a value which one person's rows would share."""
    return numbers_a_person(heading) or _says("patient|person|subject", heading)


def names_a_key(heading: str) -> bool:
    """As the heading of a row's, a record's or a person's own number does."""
    row = rf"|unnamed.*|index|{_NUMBER}|{_PERSON}|\w*(stay|visit|encounter)id|bar ?code"
    return numbers_a_person(heading) or _says(rf"{row}|{_numbers_one_of(_RECORD)}", heading)


def names_a_contact_detail(heading: str) -> bool:
    owner = f"{_PERSON}|first|last|middle|given|family|full|maiden|sur|fore|nick|f|l|vor|nach"
    name = rf"(.* )?({owner})( ?s)? ?name|name of ({_PERSON})|prenom|apellidos?|cognome|sobrenome"
    means = (
        "mrn|ssn|social security|e ?mail|(tele)?phone|telefono?|fax|add?resse?|street|strasse|"
        "direccion|endereco"
    )
    return _says(rf"{name}|(.* )?({means})( ?({_NUMBER}|\d))?", heading)


def is_only_name(heading: str) -> bool:
    """Whether it says "name", and not of what: a patient has one, and so does a drug."""
    return _says("name|nom|nombre|nome|naam", heading)


def ends_in_id(heading: str) -> bool:
    """As "order_id" and "itemid" do, and as "fluid" and "lipid" do not."""
    return _says(r"(.* )?(id|[gu]?uid)|.*(?<![aceiou])(?<!lip)(?<!cov)(?<!val)(?<!r)id", heading)


def is_hospital_number(heading: str) -> bool:
    """In Britain and much of the Commonwealth it is the patient's, and elsewhere the hospital's."""
    return _says(r"(.* )?(hospital|hosp|unit) ?(number|nbr|num|no|nr|#)", heading)


def names_a_code(heading: str) -> bool:
    """As the heading of a diagnosis code or of a place does. Many people share one of those."""
    if names_a_key(heading):
        return False
    if _says(rf"(.* )?(\w*code|({_PLACE}) ?({_NUMBER}))", heading):
        return True
    is_about_one = names_an_amount(heading) or _says(r".* (to|in|from|per|at|since) .*", heading)
    return _says(rf"(.* )?(({_CODE})( ?\d)?|({_PLACE})( name)?)", heading) and not is_about_one


def names_an_amount(heading: str) -> bool:
    return _says(rf"(.* )?({_AMOUNT})( .*)?", heading) and not ends_in_id(heading)


def names_a_coordinate(heading: str) -> bool:
    return _says(r"(.* )?(lat|lon|lng|long|latitude?|longitude?|gps)( .*)?", heading)


def names_a_birth(heading: str) -> bool:
    return _says(r".*(\bdob\b|birth|\bborn\b|naiss|geburt|geboorte|nacim|nasc).*", heading)


def names_a_sex(heading: str) -> bool:
    return _says(r"(.* )?(sex|gender|sexe|sexo|sesso|geschlecht|geslacht)", heading)
