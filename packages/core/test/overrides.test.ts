import fc from 'fast-check'
import { overridesFromEnv } from 'tiercel'
import { expect, test } from 'vitest'
import { open } from './support/fleet.js'

const withEnv = (env, options) => open({ redis: false, overrides: overridesFromEnv(env), ...options })

test('variables become overrides', () => {
  const env = {
    TIERCEL_PRODUCTS_MAX_SIZE: '500',
    TIERCEL_PRODUCTS_LOCAL_EXPIRE_AFTER_WRITE: ' 30s\r',
    TIERCEL_PRODUCTS_MODE: 'shadow',
    TIERCEL_PRODUCTS_JITTER: '',
    TIERCEL_USER_PROFILES_HASH_KEYS: 'True',
    TIERCEL_USER_PROFILES_DOUBLE_DELETE: '0',
    TIERCEL_USER_PROFILES_EXPIRE_AFTER_WRITE: 'Infinity',
    TIERCEL_USER_PROFILES_SOURCE: '1',
    TIERCEL_USER_PROFILES_STALE_IF_ERROR: 'unset',
    PATH: '/bin',
  }
  expect(overridesFromEnv(env)).toEqual({
    products: { maxSize: 500, localExpireAfterWrite: '30s', mode: 'shadow' },
    user_profiles: {
      hashKeys: true,
      doubleDelete: 0,
      expireAfterWrite: Infinity,
      source: '1',
      staleIfError: null,
    },
  })
})

test('a variable reaches its cache however the words of its name are joined', () => {
  const word = fc.stringMatching(/^[a-z]{2,6}$/)
  const property = fc.property(
    fc.array(word, { minLength: 1, maxLength: 4 }),
    fc.constantFrom('-', '_', '.', ':', ''),
    (words, joint) => {
      const parts =
        joint === ''
          ? words.map((each, index) => (index ? each[0].toUpperCase() + each.slice(1) : each))
          : words
      const tiercel = withEnv({ [`TIERCEL_${words.join('_').toUpperCase()}_MAX_SIZE`]: '7' })
      expect([tiercel.cache(parts.join(joint)).policy.maxSize, tiercel.health().unusedOverrides]).toEqual([
        7,
        undefined,
      ])
    },
  )
  fc.assert(property, { seed: 1, numRuns: 50 })
})

test.each([
  ['TIERCEL_PRODUCTS_MAX_SIZE', 'lots', 'maxSize must be a whole number of at least 0; got "lots"'],
  [
    'TIERCEL_PRODUCTS_EXPIRE_AFTER_WRITE',
    '60',
    'expireAfterWrite must be a positive duration such as "5m"; got "60"',
  ],
  ['TIERCEL_PRODUCTS_MODE', 'off', 'mode must be "normal" or "shadow" or "bypass"'],
  ['TIERCEL_PRODUCTS_LOADER', 'find', 'loader must be a function'],
])('%s=%s is refused by name', (variable, value, problem) => {
  expect(() => overridesFromEnv({ [variable]: value })).toThrow(`${variable}: ${problem}`)
})

test("a misspelt option is refused, a misspelt cache is reported, and the application's own variables are left alone", () => {
  const env = {
    TIERCEL_PRODUCTS_TTL: '5m',
    TIERCEL_PRODCUTS_MAX_SIZE: '5',
    TIERCEL_REDIS_URL: 'redis://localhost',
  }
  const tiercel = open({ redis: false, overrides: { users: { maxSize: 3 }, ...overridesFromEnv(env) } })
  expect(() => tiercel.cache('products')).toThrow(
    /TIERCEL_PRODUCTS_TTL names no option; .*EXPIRE_AFTER_WRITE/,
  )
  expect([tiercel.cache('users').policy.maxSize, tiercel.health().unusedOverrides]).toEqual([3, ['prodcuts']])
})

test('null unsets an option, down to its built-in default', () => {
  class Money {}
  const overrides = {
    rows: {
      refreshAfterWrite: null,
      expireAfterWrite: null,
      maxSize: null,
      classes: null,
      jitter: undefined,
    },
  }
  const tiercel = open({ redis: false, defaults: { maxSize: 5, classes: [Money] }, overrides })
  const { policy } = tiercel.cache('rows', { refreshAfterWrite: '1h', expireAfterWrite: '2h', jitter: 0 })
  expect(policy).toMatchObject({ expireAfterWrite: 300_000, maxSize: 10_000, jitter: 0, classes: undefined })
  expect(policy).not.toHaveProperty('refreshAfterWrite')
  expect(() => open({ redis: false, overrides: { rows: { ttl: null } } })).toThrow('unknown option "ttl"')
})
