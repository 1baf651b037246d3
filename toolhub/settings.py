"""Django settings, read from the environment. `toolhub.embedded.instance` supplies the variables that are unset."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import django_stubs_ext
from django.utils.csp import CSP
from django.utils.translation import gettext_lazy
from psycopg.conninfo import conninfo_to_dict

from toolhub.common.connection_pool import check_pooled_connection
from toolhub.embedded.instance import parse_group_mapping

django_stubs_ext.monkeypatch()
# Search multiplies small matrices, so additional BLAS threads would only compete with calls for CPU.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_PACKAGE = Path(__file__).parent
# A wheel has templates and static files inside the package. A checkout has them in the repository root.
ASSETS_DIR = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

TOOLHUB_DATABASE_URL = os.environ.get("DATABASE_URL") or "postgresql:///toolhub"
TOOLHUB_REDIS_URL = os.environ.get("REDIS_URL") or "redis://"
TOOLHUB_SECRET_KEYS = os.environ.get("TOOLHUB_SECRET_KEY", "").split() or [""]
TOOLHUB_DATA_DIR = os.environ.get("TOOLHUB_DATA_DIR", ".toolhub")
TOOLHUB_RUN_ON = os.environ.get("TOOLHUB_RUN_ON", "auto")
# The application_name of this process's PostgreSQL connections.
TOOLHUB_PROCESS_NAME = f"toolhub {os.urandom(6).hex()}"
TOOLHUB_URL = os.environ.get("TOOLHUB_URL", "").rstrip("/")

SECRET_KEY = TOOLHUB_SECRET_KEYS[0]
_public = urlsplit(TOOLHUB_URL)
ALLOWED_HOSTS = [
    "localhost",
    "127.0.0.1",
    "[::1]",
    _public.hostname or "localhost",
    *os.environ.get("TOOLHUB_ALLOWED_HOSTS", "").replace(",", " ").split(),
]
CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"] if TOOLHUB_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
SECURE_HSTS_SECONDS = 365 * 86_400 if SESSION_COOKIE_SECURE else 0
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if SESSION_COOKIE_SECURE else None
# The theme's Alpine.js evaluates expressions in attributes, and the theme and the charts write inline styles.
SECURE_CSP = {
    "default-src": [CSP.SELF],
    "script-src": [CSP.SELF, CSP.UNSAFE_EVAL],
    "style-src": [CSP.SELF, CSP.UNSAFE_INLINE],
    "img-src": [CSP.SELF, "data:"],
    "base-uri": [CSP.NONE],
    "object-src": [CSP.NONE],
    "frame-ancestors": [CSP.NONE],
}
# The proxy redirects to HTTPS, and Toolhub must not set an HSTS policy for the domain's other hosts.
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W008", "security.W021"]
# Native MCP clients need http redirect URIs, which `toolhub.oauth.clients` restricts to loopback hosts.
SILENCED_SYSTEM_CHECKS += ["oauth2_provider.W008"]
SESSION_COOKIE_NAME = "toolhub_session"
SESSION_COOKIE_AGE = 12 * 3600
CSRF_COOKIE_NAME = "toolhub_csrf"
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 1024 * 1024
DATA_UPLOAD_MAX_NUMBER_FIELDS = 25_000
DATA_UPLOAD_MAX_NUMBER_FILES = 1000

INSTALLED_APPS = [
    "unfold",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "oauth2_provider",
    "guardian",
    "django_filters",
    "drf_spectacular",
    "pgtrigger",
    "rest_framework",
    "audit",
    "toolhub.notifications",
    "registry",
    "toolhub.credentials",
    "toolhub.access",
    "toolhub.oauth",
    "approvals",
    "toolhub.policy",
    "toolhub.redaction",
    "toolhub.discovery",
    "toolhub.execution",
    "toolhub.insights",
    "toolhub.workflows",
    "toolhub.quality",
    "toolhub",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "toolhub.access.views.submissions.SubmissionMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "toolhub.outages.OutageMiddleware",
]
ROOT_URLCONF = "toolhub.urls"
STATIC_URL = "/static/"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "toolhub.console.navigation.get_banner_context",
                "toolhub.access.sign_in.pages.get_site_context",
            ],
            "builtins": ["toolhub.common.console.tags", "audit.tags", "django.templatetags.i18n"],
        },
    }
]

# Parse the URL with psycopg, so that Django and the call path interpret it identically.
_database = conninfo_to_dict(TOOLHUB_DATABASE_URL, application_name=TOOLHUB_PROCESS_NAME)
_pool = {"min_size": 1, "max_size": 12, "timeout": 5, "reconnect_timeout": 0.5, "check": check_pooled_connection}
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname", "toolhub"),
        "OPTIONS": {**_database, "pool": _pool},
    }
}

AUTH_USER_MODEL = "access.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
# The cache stores the failed sign-in counters, which all processes must share.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": TOOLHUB_REDIS_URL,
        "KEY_PREFIX": "toolhub:people",
        "OPTIONS": {"socket_timeout": 2, "socket_connect_timeout": 2, "retry": None},
    }
}

_ISSUER = os.environ.get("TOOLHUB_OIDC_ISSUER", "").rstrip("/")
TOOLHUB_OIDC_NAME = _ISSUER and os.environ.get("TOOLHUB_OIDC_NAME", "single sign-on")
TOOLHUB_OIDC_GROUPS_CLAIM = os.environ.get("TOOLHUB_OIDC_GROUPS_CLAIM", "groups")
TOOLHUB_OIDC_GROUPS = parse_group_mapping()
TOOLHUB_OIDC_KEY_HOURS = float(os.environ.get("TOOLHUB_OIDC_KEY_HOURS") or 24)

AUTHENTICATION_BACKENDS = [
    "allauth.account.auth_backends.AuthenticationBackend",
    "guardian.backends.ObjectPermissionBackend",
]
ANONYMOUS_USER_NAME = None
LOGIN_URL = ACCOUNT_LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "home"

ACCOUNT_ADAPTER = "toolhub.access.sign_in.adapters.AccountAdapter"
ACCOUNT_USER_MODEL_USERNAME_FIELD = "name"
ACCOUNT_USER_MODEL_EMAIL_FIELD = None
ACCOUNT_SIGNUP_FIELDS = ["username*", "password1*"]
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_RATE_LIMITS = {"login": "120/m/ip", "login_failed": "30/m/ip,5/5m/key", "register_client": "20/m/ip,1000/h/key"}

OAUTH2_PROVIDER_APPLICATION_MODEL = "oauth2_provider.Application"
OAUTH2_PROVIDER = {
    "SCOPES": {"mcp": "Call tools"},
    "ALLOWED_REDIRECT_URI_SCHEMES": ["https", "http", "cursor", "vscode", "vscode-insiders"],
    "ALLOW_LOCALHOST_LOOPBACK": True,
    "REFRESH_TOKEN_EXPIRE_SECONDS": 30 * 86_400,
    "REFRESH_TOKEN_REUSE_PROTECTION": True,
    "CIMD_ENABLED": True,
    "CIMD_METADATA_FETCHER": "toolhub.oauth.clients.DocumentFetcher",
    "CIMD_REGISTRATION_PERMISSION_CLASSES": ["toolhub.oauth.clients.DocumentFetcher"],
    **{
        f"COMPLIANT_BCP_RFC9700_{name}": True
        for name in (
            *("IMPLICIT_GRANT", "PASSWORD_GRANT", "PKCE_METHOD"),
            *("ACCESS_TOKEN_TRANSPORT", "AUTHZ_RESPONSE_ISS", "TOKEN_STORAGE"),
        )
    },
}

MFA_ADAPTER = "toolhub.access.sign_in.adapters.SecondFactorAdapter"
MFA_SUPPORTED_TYPES = ["totp", "recovery_codes"]
MFA_TOTP_ISSUER = "Toolhub"
MFA_TOTP_TOLERANCE = 1
MFA_ALLOW_UNVERIFIED_EMAIL = True

SOCIALACCOUNT_ADAPTER = "toolhub.access.sign_in.adapters.ProviderAdapter"
SOCIALACCOUNT_PROVIDERS = {
    "openid_connect": {
        "APPS": [
            {
                "provider_id": "sso",
                "name": TOOLHUB_OIDC_NAME,
                "client_id": os.environ.get("TOOLHUB_OIDC_CLIENT_ID", ""),
                "secret": os.environ.get("TOOLHUB_OIDC_CLIENT_SECRET", ""),
                "settings": {
                    "server_url": _ISSUER,
                    "oauth_pkce_enabled": True,
                    "scope": os.environ.get("TOOLHUB_OIDC_SCOPES", "openid profile email").split(),
                },
            }
        ]
        if _ISSUER
        else []
    }
}

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [ASSETS_DIR / "locale"]
TIME_ZONE = "UTC"

UNFOLD = {
    "SITE_TITLE": "Toolhub",
    "SITE_HEADER": "Toolhub",
    "SITE_SYMBOL": "hub",
    "SITE_URL": None,
    "ACCOUNT": {"navigation": [{"title": gettext_lazy("Your account"), "link": "/account/"}]},
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": f"{STATIC_URL}toolhub/icon.svg"}],
    "STYLES": [f"{STATIC_URL}toolhub/console.css"],
    "SCRIPTS": [
        f"{STATIC_URL}toolhub/console.js",
        f"{STATIC_URL}toolhub/forms.js",
        f"{STATIC_URL}toolhub/rule-builder.js",
    ],
    "SIDEBAR": {"navigation": "toolhub.console.navigation.build_sidebar"},
    "COLORS": {
        "primary": {
            "50": "#eef2ff",
            "100": "#e0e7ff",
            "200": "#c7d2fe",
            "300": "#a5b4fc",
            "400": "#818cf8",
            "500": "#7079f5",
            "600": "#4f46e5",
            "700": "#4338ca",
            "800": "#3730a3",
            "900": "#312e81",
            "950": "#1e1b4b",
        }
    },
}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "toolhub.access.api.authentication.UserKeyAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["toolhub.common.api.permissions.HasViewPermission"],
    "DEFAULT_PARSER_CLASSES": ["toolhub.common.api.parsing.StrictJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["toolhub.common.api.rendering.ExactJSONRenderer"],
    "DEFAULT_PAGINATION_CLASS": "toolhub.common.api.pagination.NewestFirstPagination",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "toolhub.common.api.errors.handle_exception",
    "COERCE_DECIMAL_TO_STRING": False,
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Toolhub",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1/manage",
    "SERVE_INCLUDE_SCHEMA": False,
    "POSTPROCESSING_HOOKS": [
        "toolhub.gateway.openapi.add_agent_api",
        "toolhub.common.api.schema.add_struct_components",
    ],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "toolhub.common.logs.JsonFormatter"}},
    "filters": {"disconnects": {"()": "toolhub.common.logs.DisconnectFilter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "asyncio": {"filters": ["disconnects"]},
        "django": {"handlers": [], "level": "ERROR"},
        "toolhub": {"level": os.environ.get("TOOLHUB_LOG_LEVEL", "warning").upper()},
        # An outage is logged once by the call path, not once for each attempt to reconnect.
        "psycopg": {"level": "CRITICAL"},
        "celery.beat": {"level": "CRITICAL"},
        # The MCP SDK logs server messages, which may contain payloads. Failures are reported in each source's health.
        "mcp": {"level": "CRITICAL"},
        "client": {"level": "CRITICAL"},
        "bm25s": {"handlers": [], "propagate": False},
        "huggingface_hub": {"level": "ERROR"},
        "celery.worker.consumer": {"level": "CRITICAL"},
    },
}
