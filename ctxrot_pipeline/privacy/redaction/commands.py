"""Passwords that programs take on their command lines, under flags that don't say so."""

from ctxrot_pipeline.privacy.redaction.rules import QUOTE, VALUE, WORD_START, Rule

# Between two arguments, in a shell or in a list of them.
_THEN = rf"(?:[ \t]{{1,8}}+|{QUOTE}, ?(?={QUOTE}))"
_BEFORE_FLAG = rf"(?:[ \t]|, ?{QUOTE})"
_SAME_COMMAND = r"(?:(?!&&| \| )[^\n]|(?<=\\)\n){0,500}?[ \t]"
_OWN_ARGUMENTS = r"(?:\\\\?\r?\n|\\\\\\n|(?!&&| \| |; |\\n)[^\n]){0,300}?"
_OPENING_QUOTE = r"""(?P<quote>\\?["'])?"""
_TO_ARGUMENTS_END = r"""(?P<secret>(?(quote)[^\n"'\\]|[^\s"'\\])+)"""
_ECHO = rf"(?:echo|printf)(?: -[ne]{{1,2}})? (?:{QUOTE}%s(?:\\{{1,2}}n)?{QUOTE} )?"
_PIPED = rf"(?=(?:{QUOTE})? ?\| ?"


def _after_flag(programs: str, flags: str) -> Rule:
    """The value may follow the flag at once, as in `-pVALUE`."""
    return Rule(
        programs,
        rf"""{WORD_START}(?:{programs})(?:\.exe)?(?=[\s"'\\]){_OWN_ARGUMENTS}{_BEFORE_FLAG}"""
        rf"(?:{flags})(?:{_THEN}|=)?+{VALUE}",
    )


def _after_user(programs: str, flags: str, separator: str) -> Rule:
    return Rule(
        programs,
        rf"{WORD_START}(?:{programs})(?= ){_OWN_ARGUMENTS} (?:{flags})[ =]{_OPENING_QUOTE}"
        rf"""[^\s:%"']{{1,256}}+{separator}(?!\$){_TO_ARGUMENTS_END}""",
    )


COMMANDS = (
    Rule(
        "curl",
        rf"curl\b{_SAME_COMMAND}(?:-[A-Za-z]{{0,4}}u ?|--(?:proxy-)?user[ =]){_OPENING_QUOTE}"
        rf"""[^\s:"']{{0,256}}+:{_TO_ARGUMENTS_END}""",
    ),
    # Not a container's port, nor an option of `find`.
    Rule(
        "mysql|mariadb",
        rf"(?:mysql|mariadb){_SAME_COMMAND}-p(?!\d{{1,5}}:\d|(?:ath|erm|rint0?|rune)\b)"
        rf"{_OPENING_QUOTE}{_TO_ARGUMENTS_END}",
    ),
    # The subcommand of Docker, Podman, Helm, Azure, OpenShift and many others.
    Rule(
        "login",
        rf"""(?<=[ "'])login(?=[ "'\\]){_OWN_ARGUMENTS}{_BEFORE_FLAG}-p(?:{_THEN}|=){VALUE}""",
    ),
    # Its own options come first, and a later -p is the port of ssh.
    Rule("sshpass", rf"sshpass(?:{_THEN}(?:{QUOTE})?-v)?{_THEN}(?:{QUOTE})?-p{_THEN}?+{VALUE}"),
    _after_flag(
        "mongosh|mongo|mongodump|mongorestore|mongoexport|mongoimport|cqlsh|cypher-shell|twine",
        r"-p(?! ?[\d.:]{1,30}:\d)",
    ),
    _after_flag("7z|7za|rar|unrar", "-p"),
    _after_flag("sqlcmd|bcp|zip|unzip|ipmitool|mosquitto_pub|mosquitto_sub", "-P"),
    _after_flag("redis-cli|valkey-cli", "-a"),
    _after_flag("ldapsearch|ldapadd|ldapmodify|ldapdelete|ldapwhoami|ldappasswd", "-w"),
    _after_flag("keytool|jarsigner", "-(?:src|dest)?storepass(?!wd)"),
    _after_flag("keytool|jarsigner", "-(?:src|dest)?keypass(?!wd)"),
    _after_flag("ssh-keygen", r"""-[NP](?! \\?["']\\?["'])"""),
    _after_flag("openssl", "-[kK](?= )"),
    Rule("pass:", rf"""(?<=[ ="'])pass:(?=\w)(?<=[-\w][ ="']pass:){VALUE}"""),
    Rule("htpasswd", rf"htpasswd -\w{{0,5}}b\w{{0,5}}(?: [^\s\\]{{1,256}}+){{1,2}} {VALUE}"),
    Rule(
        "-securestring", rf"(?i)ConvertTo-SecureString(?: -\w{{1,12}}+){{0,3}} (?={QUOTE}){VALUE}"
    ),
    _after_flag("security", "-w"),
    _after_flag("snmpwalk|snmpget", "-[cAX]"),
    _after_flag("xfreerdp|signtool", "/p:?"),
    _after_user("lftp", "-u", ","),
    # These take it as a plain argument, after a word or a name.
    Rule(
        "rabbitmqctl|wpa_passphrase|nmcli|mysqladmin|authtoken|vault login",
        r"(?:rabbitmqctl (?:add_user|change_password) \S{1,64}+|wpa_passphrase \S{1,64}+"
        rf"|(?:nmcli|mysqladmin){_SAME_COMMAND}password|authtoken|vault login) {VALUE}",
    ),
    Rule(
        "sqlplus|expdp|impdp",
        r"""(?:sqlplus|expdp|impdp)(?: -\w{1,8})? \w{1,64}+/(?P<secret>[^\s@"'\\]{1,256}+)""",
    ),
    _after_user("smbclient|rpcclient", "-U|--user", "%"),
    _after_user("http|https|xh", "-a|--auth", ":"),
    Rule(
        "-stdin|sudo -s|--with-token",
        rf"{_ECHO}{VALUE}{_PIPED}(?:sudo -S|[^\n|]{{0,300}}?--(?:password-stdin|with-token)))",
    ),
    Rule(
        "chpasswd",
        rf"{_ECHO}{_OPENING_QUOTE}[\w.-]{{1,64}}+:(?!\$){_TO_ARGUMENTS_END}"
        rf"{_PIPED}(?:sudo )?chpasswd)",
    ),
)
