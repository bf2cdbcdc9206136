"""What a heading, or a file's name, says. It only decides what the values leave open.

A heading is matched by whole words, and as a rule by its last: "Candidate ID" is an ID. The words
are English, with the commonest of French, German, Spanish, Portuguese, Italian and Dutch.
"""

import functools
import re

from ihh_er.base.text import name_key, words_of

_SUBJECT = (
    "patient|patienten|paciente|paziente|pat|pt|person|subject|subj|participant|respondent|member|"
    "client|customer|user"
)
_STAFF = (
    "staff|employee|doctor|physician|clinician|provider|attending|surgeon|nurse|care ?giver|"
    "practitioner|consultant|prescriber|therapist|operator|resource|gp|manager|director|author"
)
_OTHER_STAFF = (  # which may also head an opinion, or a yes and a no
    r"midwi(fe|ve)|registrar|resident|\w+(ologist|iatrist|etist|trician)|pharmacist|dentist|"
    r"\w*(arzt|arztin)|hebamme|medecin|medic[oa]|infirmier|enfermer[oa]"
)
_GRADE = "resident|intern|fellow|student|assistant|registrar|specialist|midwife|md|do|np|pa|rn"
_RELATIVE = "mother|father|parent|child|spouse|guardian|guarantor|kin|contact"
_PERSON = f"{_SUBJECT}|{_STAFF}|{_RELATIVE}"
_RECORD = (
    "record|chart|account|acct|case|encounter|enc|visit|stay|hadm|admission|appointment|episode|"
    "claim|household|family|insurance|policy|passport|nhs|national|fall|dossier|historia"
)
_OCCASION = (
    "visit|encounter|episode|stay|admission|wave|round|event|cycle|period|session|phase|"
    "time ?point|day|week|month|year"
)
_NUMBER = "id|identifier|number|nbr|num|no|nr|key|#|nummer|numero|uuid|guid"
_CODE = r"\w*code|codigo|codice|\w+ cd|icd ?\d*|drg|cpt|dx|snomed|loinc|ndc|atc|zip|plz|cep"
_CODED = "code|concept|item|icd|drug|medication|test|type|category|diagnosi|procedure|lookup"
_SITE = (
    "hospital|hosp|site|ward|clinic|facility|department|dept|center|centre|organi[sz]ation|district"
)
_TOWN = (
    "town|city|village|county|chiefdom|parish|borough|province|municipality|neighbou?rhood|ville|"
    "commune|stadt|ort|ciudad|cidade|municipio|comune"
)
_PLACE = f"{_SITE}|unit|payer|insurer|location|room|bed|region"
_HOME = rf"{_TOWN}|post(al)? ?code|cod\w+ postal|zip\d?|plz|postleitzahl|cep|eircode|wohnort|lsoa"
_AMOUNT = (
    "age|alter|edad|idade|eta|leeftijd|count|total|sum|amount|charges?|costs?|price|fees?|paid|"
    "payment|income|salary|weight|height|length|volume|dose|score|rate|level|offset|duration|wait|"
    "seconds|min|mins|minutes|hours?|days?|weeks?|months?|years?|number of|num of|mg|ml|kg|usd|eur|"
    "population|pop|revenue|expenses?|distance|value|result|los|wt|bwt|grams|platelets|plt|"
    "kosten|betrag|cout|montant|costo|coste|importe|custo|valor|gewicht|poids|peso"
)
_DESCRIPTION = (
    r"\w*name|title|label|desc\w*|term|display|meaning|definition|abbr\w*|\w*code|group|"
    r"categor(y|ie)|class|type|kind|chapter|block|section|level|domain|system|vocabulary|"
    r"concept|version|valid|effective|active|specialty|region|unit|uom|form|route|strength|dose|"
    r"tariff|price|fee|cost|weight|factor|low(er)?|high|upper|min|max|range|target|bed|capacity|"
    r"order|sort|bezeichnung|gruppe|einheit|libelle|nom(bre|e)?|naam|omschrijving"
)
_NOTE_OR_TOTAL = (
    r"note|comment\w*|remark|memo|bemerkung|notiz|status|total|sum|count|n|num(ber)? of|mean|avg|"
    r"average|median|patient|member|customer|death|paid|revenue|amount|last|latest|top"
)
_DATE = (
    r"date\w*|\w*(?<!up)(?<!candi)(?<!vali)(?<!man)dates?|\w*datum|dob|born|birthday|dt|fecha|dato|"
    r"data d[eio]"
)
_CLOCK = r"\w*(time|stamp|zeit)|time\w*|epoch|hhmm|heure|hora|tijd|ts|tm|dttm"
_ORDER = (
    r".*offset|(.* )?(seq|sequence|order|rank|step|wave|round|cycle|period|instance|time ?point)|"
    r"(.* )?(study |visit |follow ?up )(day|week|month|year)|day|week|month|year|time|visit|"
    r".*(seq|sequence|visit|event|line|dose) ?(number|nbr|num|no|nr)"
)


@functools.lru_cache(maxsize=1 << 15)
def _is(pattern: str, heading: str) -> bool:
    return bool(re.fullmatch(pattern, words_of(heading)))


def _ends_in(words: str, heading: str) -> bool:
    return _is(rf"(.* )?({words})", heading)


def _has(words: str, heading: str) -> bool:
    """Whether one of the words is anywhere in it, perhaps in the plural or run into "id"."""
    return _is(rf"(.* )?({words})s?({_NUMBER}|code)?( .*)?", heading)


def _number_of(nouns: str) -> str:
    """As in "patient id" and "ID paciente"."""
    number = f"({_NUMBER}|code|codigo)"
    return rf"(.* )?({nouns}) ?{number}|{number} (d[eo]l? )?({nouns})"


# Keys


def is_an_index(heading: str) -> bool:
    """Whether it is what pandas and R leave over their row numbers."""
    return _is(r"|unnamed.*|index|x|1", heading)


def is_generic(heading: str) -> bool:
    """Whether it could head the key of any file, as "id" could."""
    return is_an_index(heading) or _is(rf"(row ?)?({_NUMBER}|code)", heading)


def ends_in_id(heading: str) -> bool:
    """As "order_id" and "itemid" do, and as "fluid" and "lipid" do not."""
    return _is(r"(.* )?(id|[gu]?uid)|.*(?<![aceiou])(?<!lip)(?<!cov)(?<!val)(?<!r)id", heading)


def ends_in_number(heading: str) -> bool:
    """As "Pupil no" and "patnr" do."""
    return _ends_in(rf"{_NUMBER}|code|\w*(nr|nbr|num)", heading)


def numbers_a_person(heading: str) -> bool:
    """As "Patient ID", "Doctor no" and "MRN" do."""
    return _is(_number_of(_PERSON), heading) or _ends_in("mrn|ssn|(unique ?)?pid", heading)


def names_a_key(heading: str) -> bool:
    """As the heading of a row's, a record's or a person's own number does."""
    row = rf"|unnamed.*|index|{_NUMBER}|{_PERSON}|\w*(stay|visit|encounter)id|bar ?code"
    return numbers_a_person(heading) or _is(rf"{row}|{_number_of(_RECORD)}", heading)


def names_a_record(heading: str) -> bool:
    return _is(_RECORD, heading)


def could_be_a_key(heading: str) -> bool:
    return ends_in_id(heading) or names_a_key(heading)


def suggests_a_key(heading: str) -> bool:
    """Looser than `could_be_a_key`, since the number of anything will do."""
    return could_be_a_key(heading) or ends_in_number(heading)


def is_hospital_number(heading: str) -> bool:
    """In Britain and much of the Commonwealth it is the patient's, and elsewhere the hospital's."""
    return _ends_in("(hospital|hosp|unit) ?(number|nbr|num|no|nr|#)", heading)


def names_the_file(heading: str, file_name: str) -> bool:
    """As "patient_id" names "patients", and "stay_id" names "edstays"."""
    number = f"({_NUMBER}|code)"
    noun = re.sub(rf"^{number} | ?{number}$", "", words_of(heading)).replace(" ", "")
    return len(noun) > 2 and noun.removesuffix("y") in name_key(file_name)


# People


def names_the_person(title: str) -> bool:
    """Whether it is of those whom the rows are about, and not of their doctors or relatives."""
    singular = words_of(title).removesuffix("s")
    is_named = _is("patient|person|people|subject|participant", singular)
    is_another = names_staff(title) or _has(_RELATIVE, title)
    return (is_named or numbers_a_person(singular)) and not is_another


def names_anyone(heading: str) -> bool:
    return numbers_a_person(heading) or names_the_person(heading)


def names_staff(title: str) -> bool:
    return _has(_STAFF, title) or names_a_member_of_staff(title)


def names_a_member_of_staff(heading: str) -> bool:
    """As "Attending", "Triage nurse" and "Doctor name" do, and "Provider type" does not."""
    return _ends_in(rf"({_STAFF})( ?name)?|\w+(ed|en) by", heading)


def may_name_staff(heading: str) -> bool:
    return _ends_in(rf"({_OTHER_STAFF})[ns]?( ?name)?", heading) or names_a_member_of_staff(heading)


def names_a_job(label: str) -> bool:
    """As "Nurse practitioner" and "MD" do, and "Dr Smith" and "Smith, MD" do not."""
    return "," not in label and _ends_in(f"{_STAFF}|{_GRADE}", label)


def is_only_name(heading: str) -> bool:
    """Whether it says "name", and not of what: a patient has one, and so does a drug."""
    return _is("name|nom|nombre|nome|naam", heading)


def names_a_part_of_a_name(heading: str) -> bool:
    return _is("first|middle|last|maiden|given|family|initials", heading)


def names_a_name(heading: str) -> bool:
    """Whether it may head the whole names of people, or their addresses for email."""
    is_named = _is(r".*(name|\be ?mail).*", heading) or is_only_name(heading)
    return is_named or names_the_person(heading) or names_a_member_of_staff(heading)


def names_a_contact_detail(heading: str) -> bool:
    owner = f"{_PERSON}|first|last|middle|given|family|full|maiden|sur|fore|nick|f|l|vor|nach"
    name = rf"({owner})( ?s)? ?name|name of ({_PERSON})|prenom|apellidos?|cognome|sobrenome"
    means = (
        "mrn|ssn|social security|e ?mail|(tele)?phone|telefono?|fax|add?resse?|street|strasse|"
        "direccion|endereco"
    )
    return _ends_in(rf"{name}|({means})( ?({_NUMBER}|\d))?", heading)


def names_a_coordinate(heading: str) -> bool:
    words = "lat|lon|lng|long|latitude?|longitude?|gps"
    return _has(words, heading) and not _has(_DESCRIPTION, heading)


def names_a_birth(heading: str) -> bool:
    return _is(r".*(\bdob\b|birth|\bborn\b|naiss|geburt|geboorte|nacim|nasc).*", heading)


def names_a_sex(heading: str) -> bool:
    return _ends_in("sex|gender|sexe|sexo|sesso|geschlecht|geslacht", heading)


def helps_to_identify(heading: str) -> bool:
    """Whether it is of what a person has on every visit: a sex, a birth, a name or an address."""
    is_a_home = _has(_HOME, heading) and not _has(_PLACE, heading)
    is_a_name = is_only_name(heading) or names_a_part_of_a_name(heading)
    is_a_detail = names_a_contact_detail(heading) and not names_staff(heading)
    is_a_trait = (names_a_sex(heading) or names_a_birth(heading)) and not names_an_amount(heading)
    return is_a_home or is_a_name or is_a_detail or is_a_trait


def describes_a_person(heading: str) -> bool:
    others = r"age|ethnic\w*|race|religion|marital|nationality|salary|death|died|bmi"
    return names_a_sex(heading) or names_a_birth(heading) or _has(others, heading)


# Codes, places and amounts


def names_a_code(heading: str) -> bool:
    """As the heading of a diagnosis code or of a place does. Many people share one of those."""
    if names_a_key(heading):
        return False
    if _ends_in(rf"\w*code|({_SITE}|{_TOWN}) ?({_NUMBER})", heading):
        return True
    is_about_one = names_an_amount(heading) or _is(r".* (to|in|from|per|at|since) .*", heading)
    return _ends_in(rf"({_CODE})( ?\d)?|({_SITE}|{_TOWN})( name)?", heading) and not is_about_one


def names_a_place(title: str) -> bool:
    return _has(_PLACE, title) and not is_hospital_number(title)


def names_a_vocabulary(title: str) -> bool:
    """Whether it is of things that have codes, such as drugs and tests, and not of places."""
    return _has(_CODED, title) or (names_a_code(title) and not _has(_PLACE, title))


def names_places_or_codes(title: str) -> bool:
    return names_a_place(title) or names_a_vocabulary(title)


def describes_a_code(heading: str) -> bool:
    """As "long_title", "Chapter" and "tariff" do in a list of codes."""
    return _has(_DESCRIPTION, heading) and not names_a_note_or_total(heading)


def names_a_note_or_total(heading: str) -> bool:
    """Whether it may be of what was noted of people, or added up over them."""
    return _has(_NOTE_OR_TOTAL, heading)


def names_an_amount(heading: str) -> bool:
    return _is(rf"(.* )?({_AMOUNT})( .*)?", heading) and not ends_in_id(heading)


# Times


def names_a_date(heading: str) -> bool:
    """As "ADMITDATE" and "Date of birth" do, and as "Doses to date" and "Date ID" do not."""
    is_one = _is(rf"(.* )?(?<!\bto )({_DATE})( .*)?|(arrival|departure)( time)?", heading)
    return is_one and not ends_in_number(heading)


def names_a_time(heading: str) -> bool:
    """As "ARRTIME", "created_at" and any date do."""
    is_one = _is(rf"(.* )?(({_CLOCK}|\w*time\d+)( .*)?|at|start|end)", heading)
    return (is_one and not ends_in_number(heading)) or names_a_date(heading)


def event_of(heading: str) -> str:
    """What is left of it without the words for a date or a time: "arr" for "ARRTIME"."""
    words = "date|time|dt|tm|of|datum|uhrzeit|zeit|heure|fecha|hora|data|tijd"
    return re.sub(words, "", name_key(heading))


def names_a_duration(heading: str) -> bool:
    """Under such a heading, 2:41 is no time of day."""
    return _has(r"los|length|duration|wait|waiting|elapsed|total|time (in|to) \w+", heading)


def names_an_occasion(heading: str) -> bool:
    """As "visit_no" and "Wave" do, which tell one person's visits apart."""
    return _has(_OCCASION, heading)


def names_an_order(heading: str) -> bool:
    """As "diagnosisoffset", "seq_num" and "Study day" do."""
    return _is(_ORDER, heading)
