<?php
// Issues one response with SimpleSAMLphp. Reads a ProviderConfig (see providers.py) as JSON from stdin.

require '/usr/share/simplesamlphp/lib/_autoload.php';

use SimpleSAML\Configuration;

$config = json_decode(stream_get_contents(STDIN), true);
$keyDirectory = $argv[1];
Configuration::setPreLoadedConfig(Configuration::loadFromArray([
    'certdir' => "$keyDirectory/",
    'logging.handler' => 'stderr',
]));
$buildIdpConfig = fn (string $issuer) => Configuration::loadFromArray([
    'entityid' => $issuer,
    'privatekey' => "{$config['key']}.key",
    'certificate' => "{$config['key']}.crt",
    'signature.algorithm' => $config['algorithm'],
    'saml20.sign.response' => $config['sign_response'],
    'saml20.sign.assertion' => $config['sign_assertion'],
]);
$spConfig = Configuration::loadFromArray([
    'entityid' => $config['audience'],
    'certificate' => 'sp.crt',
    'assertion.encryption' => $config['encrypt'],
]);
// The public entry point requires a browser session, so this calls its private methods directly.
$callPrivateMethod = fn (string $name, array $arguments) =>
    (new ReflectionMethod(SimpleSAML\Module\saml\IdP\SAML2::class, $name))->invokeArgs(null, $arguments);

$response = $callPrivateMethod('buildResponse', [$buildIdpConfig($config['issuer']), $spConfig, $config['destination']]);
$response->setInResponseTo($config['request_id']);
if ($config['denial_message'] !== null) {
    $response->setStatus([
        'Code' => SAML2\Constants::STATUS_RESPONDER,
        'SubCode' => SAML2\Constants::STATUS_REQUEST_DENIED,
        'Message' => $config['denial_message'],
    ]);
} else {
    $name = new SAML2\XML\saml\NameID();
    $name->setValue($config['name'] ?? 'unused');
    $state = [
        'Attributes' => $config['attributes'],
        'saml:ConsumerURL' => $config['recipient'],
        'saml:RequestId' => $config['assertion_request_id'],
        'saml:Binding' => SAML2\Constants::BINDING_HTTP_POST,
        'saml:NameIDFormat' => $config['name_format'],
        'saml:NameID' => [$config['name_format'] => $name],
    ];
    $assertion = $callPrivateMethod('buildAssertion', [$buildIdpConfig($config['assertion_issuer']), $spConfig, &$state]);
    $assertion->setNotBefore(time() + $config['not_before_offset_seconds']);
    $assertion->getSubjectConfirmation()[0]->setMethod($config['method']);
    if ($config['name'] === null) {
        $assertion->setNameId(null);
    }
    $response->setAssertions([$callPrivateMethod('encryptAssertion', [$buildIdpConfig($config['issuer']), $spConfig, $assertion])]);
}
$signed = $response->toSignedXML();
echo $signed->ownerDocument->saveXML($signed);
