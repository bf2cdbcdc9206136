"""What a heading, or a file's name, says of a key. It decides what the values leave open."""

import re

from ihh_er.base.text import name_key, words_of
from ihh_er.tables.kinds import headings

_NUMBER = "id|identifier|key|number|nbr|num|no|nr|uuid|guid|code|#"
_STAFF = (
    "staff|employee|doctor|physician|clinician|provider|attending|surgeon|nurse|care ?giver|"
    "practitioner|consultant|prescriber|therapist|operator|resource|gp|manager|director|author"
)
_GRADE = "resident|intern|fellow|student|assistant|registrar|specialist|midwife|md|do|np|pa|rn"
_OTHER_STAFF = (
    r"midwi(fe|ve)|registrar|resident|\w+(ologist|iatrist|etist|trician)|pharmacist|dentist|"
    r"\w*(arzt|arztin)|hebamme|medecin|medic[oa]|infirmier|enfermer[oa]"
)
_RELATIVE = "mother|father|parent|child|spouse|guardian|guarantor|kin|contact"
_OCCASION = (
    "visit|encounter|episode|stay|admission|wave|round|event|cycle|period|session|phase|"
    "time ?point|day|week|month|year"
)
_PLACE = (
    "hosp(ital)?|site|ward|clinic|facility|department|dept|unit|center|centre|organi[sz]ation|payer|"
    "insurer|location|room|bed|region|district"
)
_CODE = "code|concept|item|icd|drug|medication|test|type|category|diagnosi|procedure|lookup"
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
_HOME = (
    "post(al)? ?code|code postal|codigo postal|zip\\d?|plz|postleitzahl|cep|eircode|town|city|"
    "village|wohnort|ville|lsoa"
)
_OF_A_PERSON = r"age|ethnic\w*|race|religion|marital|nationality|salary|death|died|bmi"
_ORDER = (
    r".*offset|(.* )?(seq|sequence|order|rank|step|wave|round|cycle|period|instance|time ?point)|"
    r"(.* )?(study |visit |follow ?up )(day|week|month|year)|day|week|month|year|time|visit|"
    r".*(seq|sequence|visit|event|line|dose) ?(number|nbr|num|no|nr)"
)


def _has_word(words: str, title: str) -> bool:
    return bool(re.search(rf"\b({words})s?({_NUMBER})?\b", words_of(title)))


def is_generic(heading: str) -> bool:
    """Whether it could head the key of any file, as "id" could."""
    return is_an_index(heading) or bool(re.fullmatch(rf"(row ?)?({_NUMBER})", words_of(heading)))


def is_an_index(heading: str) -> bool:
    """Whether it is what pandas and R leave over their row numbers."""
    return bool(re.fullmatch(r"|unnamed.*|index|x|1", words_of(heading)))


def could_be_a_key(heading: str) -> bool:
    return headings.ends_in_id(heading) or headings.names_a_key(heading)


def ends_in_number(heading: str) -> bool:
    """As "Pupil no" and "patnr" do."""
    return bool(re.search(rf"(\b({_NUMBER})|nr|nbr|num)$", words_of(heading)))


def names_the_file(heading: str, file_name: str) -> bool:
    """As "patient_id" names "patients", and "stay_id" names "edstays"."""
    noun = re.sub(rf"^({_NUMBER}) | ?({_NUMBER})$", "", words_of(heading)).replace(" ", "")
    return len(noun) > 2 and noun.removesuffix("y") in name_key(file_name)


def names_staff(title: str) -> bool:
    return _has_word(_STAFF, title) or names_a_member_of_staff(title)


def names_a_member_of_staff(heading: str) -> bool:
    """As "Attending", "Triage nurse" and "Doctor name" do, and "Provider type" does not."""
    return bool(re.fullmatch(rf"(.* )?(({_STAFF})( ?name)?|\w+(ed|en) by)", words_of(heading)))


def may_name_staff(heading: str) -> bool:
    """As "Midwife" and "Arzt" do, which may also head an opinion or a yes and a no."""
    is_other = re.fullmatch(rf"(.* )?({_OTHER_STAFF})[ns]?( ?name)?", words_of(heading))
    return bool(is_other) or names_a_member_of_staff(heading)


def names_a_job(label: str) -> bool:
    """As "Nurse practitioner" and "MD" do, and "Dr Smith" and "Smith, MD" do not."""
    words = words_of(label).split()
    return "," not in label and bool(words and re.fullmatch(f"{_STAFF}|{_GRADE}", words[-1]))


def names_a_part_of_a_name(heading: str) -> bool:
    return words_of(heading) in ("first", "middle", "last", "maiden", "given", "family", "initials")


def names_a_name(heading: str) -> bool:
    """Whether it may head the whole names of people, or their addresses for email."""
    is_named = re.search(r"name|\be ?mail|^nom(bre|e)?$|^naam$", words_of(heading))
    return bool(is_named) or headings.names_a_person(heading) or names_a_member_of_staff(heading)


def names_an_occasion(heading: str) -> bool:
    """As "visit_no" and "Wave" do, which tell one person's visits apart."""
    return _has_word(_OCCASION, heading)


def names_a_code(title: str) -> bool:
    is_a_place = _has_word(_PLACE, title)
    return _has_word(_CODE, title) or (headings.names_a_code(title) and not is_a_place)


def names_a_place(title: str) -> bool:
    return _has_word(_PLACE, title) and not headings.is_hospital_number(title)


def names_a_list(title: str) -> bool:
    """Whether it is of things that many people share."""
    return names_staff(title) or names_a_code(title) or names_a_place(title)


def names_the_person(title: str) -> bool:
    singular = words_of(title).removesuffix("s")
    is_person = headings.names_a_person(singular) or singular in ("people", "participant")
    return is_person and not names_staff(title) and not _has_word(_RELATIVE, title)


def names_a_trait(heading: str) -> bool:
    """Whether it is of what a person has, and a site or a code has not."""
    return headings.names_a_sex(heading) or headings.names_a_birth(heading)


def helps_to_identify(heading: str) -> bool:
    """Whether it is of what a person has on every visit: a sex, a birth, a name or an address."""
    is_a_home = _has_word(_HOME, heading) and not _has_word(_PLACE, heading)
    is_a_name = headings.is_only_name(heading) or names_a_part_of_a_name(heading)
    is_a_detail = headings.names_a_contact_detail(heading) and not names_staff(heading)
    is_a_trait = names_a_trait(heading) and not headings.names_an_amount(heading)
    return is_a_home or is_a_name or is_a_detail or is_a_trait


def describes_a_person(heading: str) -> bool:
    return names_a_trait(heading) or _has_word(_OF_A_PERSON, heading)


def describes_a_code(heading: str) -> bool:
    """As "long_title", "Chapter" and "tariff" do in a list of codes."""
    return _has_word(_DESCRIPTION, heading) and not names_a_note_or_total(heading)


def names_a_note_or_total(heading: str) -> bool:
    """Whether it may be of what was noted of people, or added up over them."""
    return _has_word(_NOTE_OR_TOTAL, heading)


def names_a_time(heading: str) -> bool:
    """As "ARRTIME", "created_at" and "ts" do."""
    words = r".*(time|date|stamp|epoch|hhmm|zeit|heure|hora).*|(.* )?(ts|tm|dt|dttm|at|start|end)"
    return bool(re.fullmatch(words, words_of(heading)))


def names_a_duration(heading: str) -> bool:
    """Under such a heading, 2:41 is no time of day."""
    return _has_word("los|length|duration|wait|waiting|elapsed|total|time (in|to) \\w+", heading)


def names_an_order(heading: str) -> bool:
    """As "diagnosisoffset", "seq_num" and "Study day" do."""
    return bool(re.fullmatch(_ORDER, words_of(heading)))
